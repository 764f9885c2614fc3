"""The loop that every phase runs."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from accelerate.utils import set_seed
from torch import Tensor, nn
from tqdm.auto import tqdm

from capblocks.data.prefetch import prefetched, wants_static_shapes
from capblocks.decoding.modes import evaluating
from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.settings import CountOrZero, check_value
from capblocks.training.learner import ITEMS, Learner
from capblocks.training.optimizers import optimizer_of
from capblocks.training.plan import Event, LoopSettings, Phase
from capblocks.training.run import Run
from capblocks.training.team import Team

# Reading the loss makes a GPU wait, so there it is looked at only now and then.
_STEPS_PER_CHECK_ON_A_GPU = 20


@dataclass
class Loop:
    team: Team
    run: Run
    settings: LoopSettings
    workers: int
    callbacks: Sequence[Callable[[Event], Any]]
    progress: bool
    is_stopped: bool = False
    earlier_steps: int = 0  # of other phases; trackers drop a step that goes back

    def __post_init__(self) -> None:
        check_value("workers", CountOrZero, self.workers)
        self.callbacks = [self.callbacks] if callable(self.callbacks) else list(self.callbacks)
        check_value("each callback", list[Callable], self.callbacks)
        self.progress &= self.team.is_main

    def complete(self, module: nn.Module, phases: Callable[[], None]) -> Any:
        """Run whatever is left of the phases, and give the module the run's best weights."""
        with self.run.opened():
            if not self.run.finished:
                phases()
                if not self.is_stopped:
                    self.run.finish()
            self.run.restore("model", module)
        return module.to(self.team.device).eval()

    def fit(self, phase: Phase) -> None:
        """Train a module from where the run left this phase, and leave it at its best.

        The first validation score decides what is best; without any, the last epoch is.
        """
        phase.objective.to(self.team.device)
        with optimizer_of(phase, self.settings.weight_decay) as optimizer:
            learner = Learner(phase, optimizer, self.settings, self.team)
            self.run.resume(phase, learner)
            while self._goes_on(phase):
                epoch = learner.steps // phase.steps
                phase.begin_epoch(epoch)
                if self.callbacks:  # which may have changed what a graph holds
                    learner.replayed.doubt()
                logged, seconds = self._epoch(phase, epoch, learner)
                if learner.steps % phase.steps == 0:
                    self._end_epoch(phase, epoch, learner, logged, seconds)
        self.earlier_steps += len(self.run.epochs_of(phase.name)) * phase.steps
        del learner.replayed  # whose graphs hold memory that the next phase needs
        if not self.run.scores_of(phase.saved_as):  # it was stopped within its first epoch
            self.run.keep(phase.saved_as, learner.averaged, phase.save)
        self.run.restore(phase.saved_as, phase.module)

    def reseed(self, *place: Any) -> None:
        """Random numbers depend on the place in the run alone, so a resumed run repeats them."""
        set_seed(self._seed(*place))

    def _goes_on(self, phase: Phase) -> bool:
        done, patience = self.run.epochs_of(phase.name), self.settings.patience
        stalled = len(done) >= patience and not any(e["saved_as"] for e in done[-patience:])
        return len(done) < phase.epochs and not stalled and not self.is_stopped

    def _epoch(self, phase: Phase, epoch: int, learner: Learner) -> tuple[dict[str, float], float]:
        """The rest of an epoch. Returns the means of what the objective logs, and the time."""
        steps, title = phase.steps, f"{phase.name} {epoch + 1}/{phase.epochs}"
        interval = _STEPS_PER_CHECK_ON_A_GPU if wants_static_shapes(self.team.device) else 1
        totals, seconds = self.run.part_of_epoch
        recent: dict[str, Any] = {}
        started = saved = time.perf_counter()
        done, hidden, stops = learner.steps % steps, not self.progress, False
        batches = prefetched(self._jobs(phase, epoch, done), self.team.device)
        for parts in tqdm(batches, title, steps, leave=False, initial=done, disable=hidden):
            self.reseed(phase.name, learner.steps, self.team.rank)
            recent = _added(recent, logged := learner.step(parts))
            if self.callbacks:
                stops |= self._tell("step", phase, epoch, learner, _means(logged), {})
            last = learner.steps % steps == 0
            # Several processes can stop only where they meet.
            if not (last or learner.steps % interval == 0 or (stops and self.team.size == 1)):
                continue
            due = time.perf_counter() - saved >= self.settings.checkpoint_seconds
            sums, (due, self.is_stopped), recent = *self._summed(recent, [due, stops]), {}
            saves = due or last or self.is_stopped
            if not math.isfinite(sums["loss"]) or (saves and not learner.is_finite()):
                raise InputError(
                    f"training diverged in {title}; any checkpoint and best model are intact in "
                    f"{self.run.folder}. Try a lower {phase.rate_name}"
                )
            totals = _added(totals, sums)
            self._log(phase.name, _means(sums) | {"rate": learner.rate}, learner)
            if saves and not last:
                self.run.save(phase.name, learner, totals, seconds + time.perf_counter() - started)
                saved = time.perf_counter()
            if self.is_stopped:
                break
        return _means(totals), seconds + time.perf_counter() - started

    def _end_epoch(
        self, phase: Phase, epoch: int, learner: Learner, logged: dict[str, float], seconds: float
    ) -> None:
        started = time.perf_counter()
        self.reseed("validation")
        with torch.no_grad(), evaluating(learner.averaged):
            found = {} if phase.validate is None else phase.validate(learner.averaged)
        # One process's figures decide, so that rounding can't make them go separate ways.
        scores = self.team.gather([{name: float(x) for name, x in found.items()}])[0]
        score = next(iter(scores.values()), None)
        best = score is None or all(score > rival for rival in self.run.scores_of(phase.saved_as))
        entry = {"phase": phase.name, "epoch": epoch + 1, "train": logged, "val": scores}
        entry |= {"saved_as": phase.saved_as if best else None, "score": score}
        entry |= {"seconds": seconds + time.perf_counter() - started}
        self.run.commit(entry, phase, learner)
        self._log(f"{phase.name}/val", scores, learner)
        if self.progress:
            tqdm.write(_line(entry, phase), file=sys.stderr)
        stops = self._tell("epoch", phase, epoch, learner, dict(logged), dict(scores))
        self.is_stopped |= any(self.team.gather([stops]))

    def _log(self, group: str, values: dict[str, float], learner: Learner) -> None:
        self.run.trackers.log(group, values, self.earlier_steps + learner.steps)

    def _tell(self, kind: Any, phase: Phase, epoch: int, learner: Learner, *figures: Any) -> bool:
        """Whether any callback asks to stop. All of them are called."""
        train, val = figures
        event = Event(kind, phase.name, epoch + 1, learner.steps, train, val, learner.averaged)
        answers = [callback(event) for callback in self.callbacks]
        return any(answers)

    def _summed(
        self, values: dict[str, Tensor], flags: list[bool]
    ) -> tuple[dict[str, float], list[bool]]:
        """Over all processes, in one exchange."""
        row = torch.stack([*values.values()])
        sums = self.team.total(torch.cat([row, row.new_tensor(flags)])).tolist()
        return dict(zip(values, sums, strict=False)), [x > 0 for x in sums[len(values) :]]

    def _seed(self, *place: Any) -> int:
        return int(digest([self.settings.seed, *place]), 16) % 2**32

    def _jobs(self, phase: Phase, epoch: int, done: int) -> Iterator[Callable[[], list[Any]]]:
        """Each gives this process's parts of one of the batches that the epoch has left."""
        generator = torch.Generator().manual_seed(self._seed("order", phase.name, epoch))
        # The items are shared evenly, so that the last batch is no smaller.
        order = torch.randperm(phase.items, generator=generator)
        batches = order.tensor_split(phase.steps)
        if phase.buckets is not None:
            alike = order[phase.buckets[order].argsort(stable=True)].tensor_split(phase.steps)
            batches = tuple(alike[n] for n in torch.randperm(phase.steps, generator=generator))
        plans: Any = []
        for batch in batches[done:]:
            share = batch.tensor_split(self.team.size)[self.team.rank]
            parts = [part.tolist() for part in share.tensor_split(min(phase.passes, len(share)))]
            plans.append((self._seed("load", phase.name, epoch, parts), parts))
        if not self.workers:
            return (_read(phase.read, plan) for plan in plans)
        load = partial(_read_and_collate, phase.read)
        loader = torch.utils.data.DataLoader(plans, None, collate_fn=load, num_workers=self.workers)
        return (partial(list, parts) for parts in loader)


def _read(read: Callable, plan: tuple[int, list[list[int]]]) -> Callable[[], list[Any]]:
    seed, parts = plan
    set_seed(seed)  # a user's dataset may augment its items at random
    jobs = [read(part) for part in parts]
    return lambda: [batch for job in jobs for batch in job()]


def _read_and_collate(read: Callable, plan: tuple[int, list[list[int]]]) -> list[Any]:
    return _read(read, plan)()


def _added(sums: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return sums | {name: sums.get(name, 0) + value for name, value in more.items()}


def _means(sums: dict[str, Any]) -> dict[str, Any]:
    return {name: total / sums[ITEMS] for name, total in sums.items() if name != ITEMS}


def _line(entry: dict[str, Any], phase: Phase) -> str:
    parts = [f"{phase.name} {entry['epoch']}/{phase.epochs}"]
    parts += [f"{name} {value:z.3f}" for name, value in entry["train"].items()]
    parts += [f"val {name} {value:.3f}" for name, value in entry["val"].items()]
    return "  ".join([*parts, f"{entry['seconds']:.0f} s", *["(kept)"] * bool(entry["saved_as"])])
