"""The caption scores as a torchmetrics ``Metric``."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat
from torchmetrics.utilities.distributed import gather_all_tensors

from capblocks.errors import InputError
from capblocks.metrics import score
from capblocks.metrics.texts import checked_candidates, distinct_references, listed
from capblocks.text.scripts import Split


class CaptionScores(Metric):
    """BLEU, ROUGE-L and CIDEr-D of all the captions given so far, in all processes.

    ``compute`` gives what :func:`~capblocks.metrics.score` gives for them together, which is not
    the mean of each batch's scores. CIDEr-D of a single image is NaN, unless there is a corpus.

    Args:
        corpus: As in :func:`~capblocks.metrics.score`.
        tokenizer: The same.
        options: Those of any ``Metric``.

    Example:
        >>> metric = CaptionScores()
        >>> metric.update(["a dog runs on grass"], [["A dog runs on grass."]], ids=[7])
        >>> metric.update(["a bus"], [["Two cats sleep.", "Cats on a bed."]], ids=[8])
        >>> metric.compute()["CIDEr-D"]
        tensor(5.)
    """

    is_differentiable, higher_is_better, full_state_update = False, True, False
    lines: list[Tensor]  # JSON, as bytes, since only tensors pass between processes

    def __init__(
        self,
        *,
        corpus: Sequence[Sequence[str]] | None = None,
        tokenizer: str | Split = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**{"dist_sync_fn": _gather_bytes} | options)
        self.corpus, self.tokenizer = corpus, tokenizer
        self.add_state("lines", [], dist_reduce_fx="cat")

    def update(
        self, candidates: Sequence[str], references: Sequence[Sequence[str]], ids: Any = None
    ) -> None:
        """Add a batch. An image whose id comes again counts once.

        Several processes need ``ids``, because ``DistributedSampler`` repeats some images.
        """
        candidates = checked_candidates(candidates)
        distinct, images = distinct_references(references, len(candidates))
        if (
            ids is None
            and self.sync_on_compute
            and dist.is_initialized()
            and dist.get_world_size() > 1
        ):
            raise InputError(
                "with several processes, pass each image's id as ids=, so that those which the "
                "sampler repeats count once"
            )
        keys = listed("ids", [None] * len(images) if ids is None else ids, len(images))
        keys = [key.item() if hasattr(key, "item") else key for key in keys]
        rows = list(zip(keys, candidates, (distinct[n] for n in images), strict=True))
        line = bytearray(json.dumps(rows, default=str) + "\n", "ascii")
        self.lines.append(torch.frombuffer(line, dtype=torch.uint8).to(self.device))

    def compute(self) -> dict[str, Tensor]:
        text = dim_zero_cat(self.lines).cpu().numpy().tobytes() if len(self.lines) else b""
        images: dict[Any, Any] = {}
        for key, *captions in (row for line in text.splitlines() for row in json.loads(line)):
            known = images.setdefault(len(images) if key is None else repr(key), captions)
            if known[1] != captions[1]:
                raise InputError(f"the id {key!r} was given to images with different references")
        candidates, references = ([image[n] for image in images.values()] for n in (0, 1))
        is_alone = len(images) == 1 and self.corpus is None  # as a last batch may be
        corpus = references * 2 if is_alone else self.corpus
        scores = dict(score(references, candidates, corpus=corpus, tokenizer=self.tokenizer))
        scores |= {"CIDEr-D": math.nan} if is_alone else {}
        return {name: torch.tensor(value, device=self.device) for name, value in scores.items()}


def _gather_bytes(state: Tensor, group: Any = None) -> list[Tensor]:
    """torchmetrics gives a process that had no batch an empty tensor of floats."""
    return gather_all_tensors(state.to(torch.uint8), group)
