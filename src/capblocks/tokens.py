"""The ids that every vocabulary reserves, and the layout of a caption as a tensor.

A caption is its words, then ``EOS``, then ``PAD`` up to the tensor's length. It has no ``BOS``.
One that was cut off at a length limit has no ``EOS``.
"""

from torch import Tensor

PAD, BOS, EOS, UNK = range(4)


def caption_mask(tokens: Tensor, *, eos: int = EOS, pad: int | None = PAD) -> Tensor:
    """True up to and including each caption's first ``eos``: ``[..., T] -> [..., T]``.

    A caption without one ends where only ``pad`` follows, if that is a different id.

    Example:
        >>> import torch
        >>> caption_mask(torch.tensor([[7, EOS, 9, EOS], [7, 8, PAD, PAD]])).tolist()
        [[True, True, False, False], [True, True, False, False]]
    """
    is_eos = (tokens == eos).long()
    mask = is_eos.cumsum(-1) == is_eos
    if pad is None or pad == eos:
        return mask
    return mask & ((tokens != pad).flip(-1).cumsum(-1).flip(-1) > 0)
