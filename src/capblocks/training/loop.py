"""The loop that every phase runs."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from accelerate.utils import set_seed
from torch import Tensor, nn
from tqdm.auto import tqdm

from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.training.corpus import Batch, Corpus
from capblocks.training.learner import Learner
from capblocks.training.objectives import CrossEntropyObjective
from capblocks.training.recipe import Phase, Recipe
from capblocks.training.run import Run
from capblocks.training.team import Team

_LOADER_WORKERS = 4
# Reading the loss makes a GPU wait, so there it is looked at only now and then.
_STEPS_PER_CHECK_ON_A_GPU = 20


@dataclass
class Loop:
    team: Team
    run: Run
    recipe: Recipe
    corpus: Corpus
    progress: bool

    def fit(
        self,
        phase: Phase,
        objective: nn.Module,
        module: nn.Module,
        saved_as: str,
        validate: Callable[[Any], dict[str, float]] | None,
    ) -> None:
        """Train ``module`` from where the run left this phase, and leave it at its best.

        The first of ``validate``'s scores decides what is best; without it, the last epoch is.
        """
        # Each phase has a new optimiser: only a resumed phase may inherit its moments.
        learner, steps = Learner(objective, module, self.recipe, self.team), self._steps(phase)
        self.run.resume(phase.name, learner)
        while self._goes_on(phase):
            epoch = learner.steps // steps
            if isinstance(objective, CrossEntropyObjective):
                share = epoch / max(1, phase.epochs - 1)
                objective.scheduled_sampling = self.recipe.scheduled_sampling * share
            logged, seconds = self._epoch(phase, epoch, learner)
            started = time.perf_counter()
            self.reseed("validation")
            scores = {} if validate is None else validate(learner.averaged)
            # One process's figures decide, so that rounding can't make them go separate ways.
            scores = self.team.gather([scores])[0]
            score = next(iter(scores.values()), None)
            rivals = [e["score"] for e in self.run.history if e["saved_as"] == saved_as]
            best = score is None or all(score > rival for rival in rivals)
            entry = {"phase": phase.name, "epoch": epoch + 1, "train": logged, "val": scores}
            entry |= {"saved_as": saved_as if best else None, "score": score}
            self.run.commit(entry | {"seconds": seconds + time.perf_counter() - started}, learner)
            self.run.log(f"{phase.name}/val", scores, learner.steps)
            if self.progress:
                tqdm.write(_line(self.run.history[-1], phase), file=sys.stderr)
        self.team.accelerator.free_memory()
        self.run.restore(saved_as, module)

    def reseed(self, *place: Any) -> None:
        """Random numbers depend on the place in the run alone, so a resumed run repeats them."""
        set_seed(self._seed(*place))

    def _steps(self, phase: Phase) -> int:
        return self.corpus.steps(phase.batch_size)

    def _goes_on(self, phase: Phase) -> bool:
        done = self.run.epochs_of(phase.name)
        recent = done[-self.recipe.patience :]
        stalled = len(recent) == self.recipe.patience and not any(e["saved_as"] for e in recent)
        return len(done) < phase.epochs and not stalled

    def _epoch(self, phase: Phase, epoch: int, learner: Learner) -> tuple[dict[str, float], float]:
        """The rest of an epoch. Returns the means of what the objective logs, and the time."""
        steps, title = self._steps(phase), f"{phase.name} {epoch + 1}/{phase.epochs}"
        interval = 1 if self.team.device.type == "cpu" else _STEPS_PER_CHECK_ON_A_GPU
        totals, seconds = self.run.part_of_epoch
        recent: dict[str, Any] = {}
        started = saved = time.perf_counter()
        done, hidden = learner.steps % steps, not self.progress
        batches = self._batches(phase, epoch, done)
        for parts in tqdm(batches, title, steps, leave=False, initial=done, disable=hidden):
            self.reseed(phase.name, learner.steps, self.team.rank)
            rate = self.recipe.rate(phase, epoch, (learner.steps + 0.5) / (phase.epochs * steps))
            images = torch.tensor(sum(len(part.image_index) for part in parts))
            for name, value in {**learner.step(parts, rate), "images": images}.items():
                recent[name] = recent.get(name, 0) + value
            last = learner.steps % steps == 0
            if not last and learner.steps % interval:
                continue
            due = torch.tensor(time.perf_counter() - saved >= self.recipe.checkpoint_seconds)
            sums, recent = self._summed({**recent, "due": due}), {}
            saves = sums.pop("due") or last
            if not math.isfinite(sums["loss"]) or (saves and not learner.is_finite()):
                raise InputError(
                    f"training diverged in {title}; any checkpoint and best model are intact in "
                    f"{self.run.folder}. Try a lower {phase.name}_rate"
                )
            totals = {name: totals.get(name, 0) + value for name, value in sums.items()}
            self.run.log(phase.name, _means(sums) | {"rate": rate}, learner.steps)
            if saves and not last:
                self.run.save(phase.name, learner, totals, seconds + time.perf_counter() - started)
                saved = time.perf_counter()
        return _means(totals), seconds + time.perf_counter() - started

    def _summed(self, values: dict[str, Tensor]) -> dict[str, float]:
        row = torch.stack([value.to(self.team.device, torch.float32) for value in values.values()])
        return dict(zip(values, self.team.accelerator.reduce(row, "sum").tolist(), strict=True))

    def _seed(self, *place: Any) -> int:
        return int(digest([self.recipe.seed, *place]), 16) % 2**32

    def _batches(self, phase: Phase, epoch: int, done: int) -> Iterable[list[Batch]]:
        """This process's parts of each batch that the epoch has left."""
        generator = torch.Generator().manual_seed(self._seed("order", phase.name, epoch))
        # The images are shared evenly, so that the last batch is no smaller.
        order = torch.randperm(len(self.corpus), generator=generator)
        plans = []
        for batch in order.tensor_split(self._steps(phase))[done:]:
            share = batch.tensor_split(self.team.size)[self.team.rank]
            parts = [part.tolist() for part in share.tensor_split(min(phase.passes, len(share)))]
            plans.append((self._seed("load", phase.name, epoch, parts), parts))
        collate: Any = partial(self.corpus.even_batches, region_dropout=self.recipe.region_dropout)
        if phase.name == "embedding":  # its loss needs all of the batch's negatives at once
            collate = partial(_whole, self.corpus)
        workers = _LOADER_WORKERS if self.team.device.type == "cuda" else 0
        return torch.utils.data.DataLoader(
            plans,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=partial(_load, collate),
            num_workers=workers,
            pin_memory=workers > 0,
        )


def _whole(corpus: Corpus, images: list[int]) -> list[Batch]:
    return [corpus.batch(images)]


def _load(
    collate: Callable[[list[int]], list[Batch]], plan: tuple[int, list[list[int]]]
) -> list[Batch]:
    seed, parts = plan
    set_seed(seed)  # a user's dataset may augment its images at random
    return [batch for part in parts for batch in collate(part)]


def _means(sums: dict[str, float]) -> dict[str, float]:
    return {name: total / sums["images"] for name, total in sums.items() if name != "images"}


def _line(entry: dict[str, Any], phase: Phase) -> str:
    parts = [f"{phase.name} {entry['epoch']}/{phase.epochs}"]
    parts += [f"{name} {value:z.3f}" for name, value in entry["train"].items()]
    parts += [f"val {name} {value:.3f}" for name, value in entry["val"].items()]
    return "  ".join([*parts, f"{entry['seconds']:.0f} s", *["(kept)"] * bool(entry["saved_as"])])
