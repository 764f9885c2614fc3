"""A line that says how scores were computed, so that a reader knows which ones compare."""

from collections.abc import Sequence
from hashlib import sha256

from capblocks._version import __version__
from capblocks.metrics.image_text import ImageTextScore

Documents = Sequence[Sequence[Sequence[str]]]

_TOKENIZERS = {"ptb": "ptb-3.4.1", "unicode": "unicode-words+characters", "spaces": "spaces"}


def signature(
    references: Documents | None,
    corpus: Documents | None,
    tokenizer: object = "ptb",
    judge: ImageTextScore | None = None,
) -> str:
    """Name the tokenizer, the references, the source of CIDEr-D's frequencies, and so on.

    >>> signature([[["a", "dog"]], [["a", "cat"]]], corpus=None)  # doctest: +ELLIPSIS
    'tokenizer:ptb-3.4.1|references:2-...|frequencies:references|version:...'
    """
    own = getattr(tokenizer, "__name__", type(tokenizer).__name__).strip("<>")
    fields = {
        "tokenizer": _TOKENIZERS[tokenizer] if isinstance(tokenizer, str) else f"custom-{own}",
        "references": references and _fingerprint(references),
        "frequencies": f"corpus-{_fingerprint(corpus)}" if corpus else references and "references",
        "judge": judge and judge.name,
        "prefix": judge and judge.prefix,
        "version": __version__,
    }
    return "|".join(f"{name}:{value}" for name, value in fields.items() if value)


def _fingerprint(images: Documents) -> str:
    """The number of images and a digest of their tokenized captions, in whatever order."""
    lines = sorted("\t".join(sorted(map(" ".join, captions))) for captions in images)
    digest = sha256("\n".join(lines).encode(errors="replace")).hexdigest()
    return f"{len(images)}-{digest[:8]}"
