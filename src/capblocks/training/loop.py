"""The loop that every phase runs."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from accelerate import Accelerator
from torch import nn
from tqdm.auto import tqdm

from capblocks.errors import InputError
from capblocks.files import digest
from capblocks.hardware import autocast
from capblocks.ops.trees import map_tensors
from capblocks.training.corpus import Corpus
from capblocks.training.objectives import CrossEntropyObjective
from capblocks.training.recipe import Phase, Recipe
from capblocks.training.run import Run

_LOADER_WORKERS = 4
_STEPS_PER_CHECK = 50


@dataclass
class Loop:
    accelerator: Accelerator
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
        validate: Callable[[], dict[str, float]] | None,
    ) -> None:
        """Train ``module`` from where the run left this phase, and leave it at its best.

        The first of ``validate``'s scores decides what is best; without it, the last epoch is.
        """
        parameters = [p for p in module.to(self.accelerator.device).parameters() if p.requires_grad]
        # Each phase has a new optimiser: only a resumed phase may inherit moments and rate.
        optimizer = torch.optim.AdamW(
            parameters, phase.rate, weight_decay=self.recipe.weight_decay, fused=True
        )
        if self.run.checkpoint and self.run.history[-1]["phase"] == phase.name:
            module.load_state_dict(self.run.checkpoint["weights"])
            optimizer.load_state_dict(self.run.checkpoint["optimizer"])
            self.run.checkpoint = {}
            if self.run.history[-1]["saved_as"]:  # the run may have stopped just short of this
                self.run.keep(saved_as, module)
        objective, optimizer = self.accelerator.prepare(objective, optimizer)
        while self._goes_on(phase):
            epoch, started = len(self.run.epochs_of(phase.name)), time.perf_counter()
            logged = self._epoch(phase, epoch, objective.train(), optimizer, parameters)
            scores = {} if validate is None else validate()
            score = next(iter(scores.values()), None)
            rivals = [e["score"] for e in self.run.history if e["saved_as"] == saved_as]
            best = score is None or all(score > rival for rival in rivals)
            entry = {"phase": phase.name, "epoch": epoch + 1, "train": logged, "val": scores}
            entry |= {"saved_as": saved_as if best else None, "score": score}
            self.run.commit(entry | {"seconds": time.perf_counter() - started}, module, optimizer)
            # Only now: a phase that starts again needs the weights that the last phase kept.
            if best:
                self.run.keep(saved_as, module)
            if self.progress:
                tqdm.write(_line(self.run.history[-1], phase), file=sys.stderr)
        self.accelerator.free_memory()
        self.run.restore(saved_as, module)

    def _goes_on(self, phase: Phase) -> bool:
        done = self.run.epochs_of(phase.name)
        recent = done[-self.recipe.patience :]
        stalled = len(recent) == self.recipe.patience and not any(e["saved_as"] for e in recent)
        return len(done) < phase.epochs and not stalled

    def _epoch(
        self, phase: Phase, epoch: int, objective: nn.Module, optimizer: Any, parameters: list
    ) -> dict[str, float]:
        # Seeding each epoch afresh makes a resumed run repeat an undisturbed one.
        torch.manual_seed(int(digest([self.recipe.seed, phase.name, epoch]), 16))
        device, steps = self.accelerator.device, self.corpus.steps(phase.batch_size)
        if isinstance(objective, CrossEntropyObjective):
            share = epoch / max(1, phase.epochs - 1)
            objective.scheduled_sampling = self.recipe.scheduled_sampling * share
        workers = _LOADER_WORKERS if device.type == "cuda" else 0
        batches = self.corpus.batches(phase.batch_size, shuffle=True, workers=workers)
        title = f"{phase.name} {epoch + 1}/{phase.epochs}"
        totals: dict[str, Any] = {}
        for step, batch in enumerate(tqdm(batches, title, leave=False, disable=not self.progress)):
            share_done = (epoch * steps + step + 0.5) / (phase.epochs * steps)
            optimizer.param_groups[0]["lr"] = self.recipe.rate(phase, epoch, share_done)
            with autocast(device, self.recipe.precision):
                values = objective(*map_tensors(lambda x: x.to(device, non_blocking=True), batch))
            self.accelerator.backward(values["loss"])
            if self.recipe.clip_norm:
                self.accelerator.clip_grad_norm_(parameters, self.recipe.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            totals = {name: totals.get(name, 0) + value.detach() for name, value in values.items()}
            # Reading the loss makes a GPU wait, so it is looked at only now and then.
            last = step == steps - 1
            if last or step % _STEPS_PER_CHECK == 0:
                watched = [totals["loss"], *(parameters if last else ())]
                if not all(tensor.isfinite().all() for tensor in watched):
                    raise InputError(
                        f"training diverged in {title}; any finished epochs are intact in "
                        f"{self.run.folder}. Try a lower {phase.name}_rate"
                    )
        return {name: float(total) / steps for name, total in totals.items()}


def _line(entry: dict[str, Any], phase: Phase) -> str:
    parts = [f"{phase.name} {entry['epoch']}/{phase.epochs}"]
    parts += [f"{name} {value:.3f}" for name, value in entry["train"].items()]
    parts += [f"val {name} {value:.3f}" for name, value in entry["val"].items()]
    return "  ".join([*parts, f"{entry['seconds']:.0f} s", *["(kept)"] * bool(entry["saved_as"])])
