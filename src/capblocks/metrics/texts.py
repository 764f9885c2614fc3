"""Checking the lists of captions that scorers are given."""

from collections.abc import Mapping
from typing import Any

from capblocks.errors import InputError


def listed(name: str, items: Any, count: int | None = None) -> list[Any]:
    """As a list, with an entry for each of ``count`` candidates. A string would give letters."""
    if isinstance(items, str | bytes | Mapping) or not hasattr(items, "__iter__"):
        raise InputError(f"{name} must be a list, got {items!r:.80}")
    items = list(items)
    if count is not None and len(items) != count:
        raise InputError(f"there are {count:,} candidates and {name} for {len(items):,}")
    return items


def checked_candidates(candidates: Any) -> list[str]:
    candidates = listed("candidates", candidates)
    for number, text in enumerate(candidates):
        if not isinstance(text, str):
            raise InputError(f"candidate {number} must be one string, got {text!r:.80}")
    return candidates


def checked_references(captions: Any, where: str) -> tuple[str, ...]:
    """One image's references. A lone string is its only one."""
    is_several = hasattr(captions, "__iter__") and not isinstance(captions, str | Mapping)
    texts = tuple(captions) if is_several else (captions,)
    if not texts:
        raise InputError(f"{where} has no reference captions")
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{where}: references must be a list of strings, got {captions!r:.80}")
    return texts


def distinct_references(references: Any, count: int) -> tuple[list[tuple[str, ...]], list[int]]:
    """Each different set of references once, and which of them is each candidate's."""
    numbers: dict[tuple[str, ...], int] = {}
    images: list[int] = []
    previous: Any = None
    for n, captions in enumerate(listed("references", references, count)):
        # An image's samples come together, and comparing is quicker than checking.
        if images and type(captions) is type(previous) in (list, tuple) and captions == previous:
            images.append(images[-1])
        else:
            texts, previous = checked_references(captions, f"candidate {n}"), captions
            images.append(numbers.setdefault(texts, len(numbers)))
    return list(numbers), images
