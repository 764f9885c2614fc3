"""Text scorers as reward functions of TRL's trainers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from capblocks.errors import InputError
from capblocks.rewards.multi_modal import MultiModalReward


def trl_reward(scorer: Callable[..., Any], column: str | Sequence[str]) -> Callable[..., list[Any]]:
    """A function for the ``reward_funcs`` of TRL's ``GRPOTrainer``.

    It reads plain completions and conversations. A row whose column holds ``None`` gets ``None``,
    which TRL takes to mean that the reward doesn't apply. A multi-modal reward's terms are logged
    as ``rewards/language`` and ``rewards/vision``.

    Args:
        scorer: A :class:`~capblocks.metrics.CiderD`, an :class:`~capblocks.metrics.ImageTextScore`,
            a :class:`~capblocks.MultiModalReward` of them, or any function of the completions'
            texts and the column's values.
        column: The dataset's column of references or of photos. A multi-modal reward takes both,
            in that order.

    Example:
        >>> from capblocks.metrics import CiderD
        >>> reward = trl_reward(CiderD([["A dog runs on grass."], ["Two cats."]]), "captions")
        >>> reward(prompts=["Caption:"], completions=["A Dog Runs On Grass"],
        ...        captions=[["A dog runs on grass."]])
        [10.0]
    """
    return _Reward(scorer, [column] if isinstance(column, str) else list(column))


class _Reward:
    """A class, so that it pickles. TRL would take an ``nn.Module`` for a reward model."""

    def __init__(self, scorer: Any, columns: list[str]) -> None:
        self.is_mixed = isinstance(scorer, MultiModalReward)
        if self.is_mixed and len(columns) != 2:
            raise InputError(
                "a multi-modal reward needs two columns: the references and the photos"
            )
        self.scorer, self.columns = scorer, columns
        self.__name__ = getattr(scorer, "__name__", type(scorer).__name__)  # for TRL's logs

    def __call__(self, prompts: Any, completions: Sequence[Any], **columns: Any) -> list[Any]:
        for name in self.columns:
            if name not in columns:
                found = ", ".join(key for key, x in columns.items() if isinstance(x, list))
                raise InputError(
                    f"the reward needs the column {name!r}, and was given {found or 'none'}; "
                    "check its name, and that remove_unused_columns is False"
                )
        table = [list(map(_text, completions)), *(columns[name] for name in self.columns)]
        rows = [
            n for n, row in enumerate(zip(*table, strict=True)) if all(x is not None for x in row)
        ]
        texts, *targets = ([values[n] for n in rows] for values in table)
        last = self.scorer.vision if self.is_mixed else self.scorer
        if getattr(last, "compares_with", None) == "photos":
            targets[-1] = list(map(_only_photo, targets[-1]))
        if self.is_mixed:
            scores = self._mixed(texts, targets, columns.get("log_metric"))
        else:
            scores = self.scorer(texts, *targets)
        scored = dict(zip(rows, map(float, scores), strict=True))
        return [scored.get(n) for n in range(len(completions))]

    def _mixed(self, texts: list[str], targets: list[Any], log: Any) -> Tensor:
        total, language, vision = self.scorer.terms(texts, *targets)
        if log and texts:
            log("rewards/language", language.float().mean().item())
            log("rewards/vision", vision.float().mean().item())
        if not (self.scorer.standardize and dist.is_available() and dist.is_initialized()):
            return total
        # TRL may spread an image's completions over several processes.
        shares: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shares, (language.cpu(), vision.cpu(), targets[0]))
        languages, visions, references = zip(*shares, strict=True)
        everyones = [captions for share in references for captions in share]
        total = self.scorer.mixed(torch.cat(languages), torch.cat(visions), everyones)
        return total.split(list(map(len, references)))[dist.get_rank()]


def _text(completion: Any) -> str:
    """Of a conversation, what the assistant said last."""
    if isinstance(completion, str):
        return completion
    said = [message.get("content") for message in completion if message["role"] == "assistant"]
    content = said[-1] or "" if said else ""
    return content if isinstance(content, str) else "".join(x.get("text") or "" for x in content)


def _only_photo(photos: Any) -> Any:
    """TRL's ``images`` column holds a list for each row."""
    if not isinstance(photos, list | tuple):
        return photos
    if len(photos) != 1:
        raise InputError(f"a caption is scored against one photo, but a row has {len(photos)}")
    return photos[0]
