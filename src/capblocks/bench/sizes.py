"""The sizes at which blocks are timed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    """The dimensions of one benchmark. The defaults are those of AoANet's training on COCO.

    Example:
        >>> Size("many regions", regions=100).dim
        512
    """

    name: str
    batch: int = 32  # images
    groups: int = 5  # captions an image
    regions: int = 36
    words: int = 12  # in the longest caption
    dim: int = 512
    heads: int = 8
    rank: int = 256  # of bilinear pooling
    feature_dim: int = 2048
    vocab_size: int = 9488


SIZES = {
    size.name: size
    for size in (
        Size(
            "tiny", 2, 2, regions=4, words=3, dim=16, heads=2, rank=8, feature_dim=8, vocab_size=20
        ),
        Size("small", batch=8, dim=256, rank=128, feature_dim=512, vocab_size=2000),
        Size("medium"),
        Size("large", batch=64, regions=100, words=16, dim=1024),
    )
}
