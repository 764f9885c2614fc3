"""CIDEr-D of strings, with frequencies that are fixed once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from capblocks.errors import InputError
from capblocks.files import describes, read_versioned, versioned, write_json
from capblocks.metrics.frequencies import DocumentFrequencies
from capblocks.metrics.overlap import Overlap
from capblocks.metrics.references import Captions
from capblocks.metrics.texts import (
    checked_candidates,
    checked_references,
    distinct_references,
    listed,
)
from capblocks.outputs import Kind, check_output
from capblocks.text.scripts import Split, splitter, suited_tokenizer

_SAVED = Kind("a CIDEr-D scorer", lambda path: describes(path, "cider"))
_ENDING = 0  # no word has this id


class CiderD:
    """CIDEr-D of each candidate against its references, as :func:`score` computes it.

    The n-gram frequencies are the corpus's, whichever captions are scored, so a candidate's score
    doesn't depend on the others. Case and punctuation count only as they do in the metric.

    Args:
        corpus: Each image's reference captions, usually those of the whole training split.
        tokenizer: As in :func:`score`; by default, it suits the corpus's script.
        count_endings: Count the end of a caption as a word, as :class:`~capblocks.CiderDReward`
            does. Without that, training on the score teaches endings such as "with a".

    Shapes:
        candidates, N strings; references, N lists of strings -> ``[N]`` on the CPU

    Example:
        >>> corpus = [["A dog runs on the grass.", "A brown dog."], ["Two cats sleep on a bed."]]
        >>> CiderD(corpus)(["two cats sleep on a bed", "A Dog!"], [corpus[1], corpus[0]])
        tensor([10.0000,  1.8198])
    """

    compares_with = "references"

    def __init__(
        self,
        corpus: Iterable[Sequence[str]] | Mapping[Any, Sequence[str]],
        *,
        tokenizer: str | Split = "auto",
        count_endings: bool = False,
    ) -> None:
        images = listed("corpus", corpus.values() if isinstance(corpus, Mapping) else corpus)
        self.corpus = [
            checked_references(x, f"image {n} of the corpus") for n, x in enumerate(images)
        ]
        if tokenizer == "auto":
            tokenizer = suited_tokenizer(chain.from_iterable(self.corpus))
        self.tokenizer, self.count_endings = tokenizer, count_endings
        self._ids: dict[str, int] = {}
        documents, self._ids = self._encoded(self.corpus)
        self._frequencies = DocumentFrequencies(Captions(documents))
        self._documents = dict(zip(self.corpus, documents, strict=True))  # so they are cut once

    def _encoded(self, groups: Iterable[Sequence[str]]) -> tuple[list[Any], dict[str, int]]:
        """The captions as ids, and the ids that were given to words that the corpus lacks."""
        new = defaultdict[str, int](count(len(self._ids) + 1).__next__)
        split, known, ending = (
            splitter(self.tokenizer),
            self._ids.get,
            [_ENDING] * self.count_endings,
        )
        encoded = [
            [[known(word) or new[word] for word in split(text)] + ending for text in texts]
            for texts in groups
        ]
        return encoded, dict(new)

    def __call__(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Tensor:
        candidates = checked_candidates(candidates)
        distinct, images = distinct_references(references, len(candidates))
        if not candidates:
            return torch.zeros(0)
        others = [texts for texts in distinct if texts not in self._documents]
        ours, *encoded = self._encoded([candidates, *others])[0]
        new = dict(zip(others, encoded, strict=True))
        theirs = [new.get(texts) or self._documents[texts] for texts in distinct]
        scores = Overlap(ours, theirs, images).cider(self._frequencies)
        return torch.from_numpy(scores).to(torch.get_default_dtype())

    def save(self, path: str | Path) -> None:
        """Write the corpus and the settings to one JSON file."""
        check_output(Path(path), _SAVED)
        name = self.tokenizer if isinstance(self.tokenizer, str) else None
        content = {"tokenizer": name, "count_endings": self.count_endings, "corpus": self.corpus}
        write_json(Path(path), versioned("cider", content), indent=None)

    @classmethod
    def load(cls, path: str | Path, *, tokenizer: Split | None = None) -> Self:
        """Read what :meth:`save` wrote. A tokenizer that is a function must be given again."""
        saved = read_versioned(Path(path), "cider")
        if lacking := {"tokenizer", "count_endings", "corpus"} - saved.keys():
            raise InputError(f"{path} is damaged: it has no {min(lacking)}")
        if (saved["tokenizer"] is None) == (tokenizer is None):
            raise InputError(f"give a tokenizer if {path} was saved with a function, and only then")
        tokenizer = tokenizer or saved["tokenizer"]
        return cls(saved["corpus"], tokenizer=tokenizer, count_endings=saved["count_endings"])
