"""One optimiser step, and the state that it carries to the next."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from capblocks.errors import InputError
from capblocks.hardware import autocast, chosen_precision
from capblocks.ops.trees import tensors_of
from capblocks.training.plan import LoopSettings, Phase
from capblocks.training.team import Team
from capblocks.tuned import Replayed

ITEMS = "images"  # the count of items among the logged sums, as checkpoints name it
_OF_THIS_PROCESS = "lr", "initial_lr", "fused", "foreach", "capturable"


class Learner:
    """Trains a phase's module on its objective. What counts as its result is ``averaged``."""

    def __init__(
        self, phase: Phase, optimizer: Optimizer, settings: LoopSettings, team: Team
    ) -> None:
        self.module, self.optimizer = phase.module, optimizer
        self.settings, self.team = settings, team
        self.unshared, self.objective = phase.objective, team.shared(phase.objective)
        self.learning = [p.requires_grad for p in self.unshared.parameters()]
        self.in_eval = [m for m in self.unshared.modules() if not m.training and _is_frozen(m)]
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        optimizer.zero_grad()
        is_half = chosen_precision(team.device, settings.precision) == "float16"
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=is_half)
        self.averaged = copy.deepcopy(self.module) if settings.average_over else self.module
        self.newest_share = torch.ones((), device=team.device)
        self.rate_factor = partial(settings.rate_factor, phase)
        self.schedule = LambdaLR(optimizer, self.rate_factor)
        self.replayed = Replayed(  # the objective is an argument only so that it is watched
            lambda _, parts: self.update(parts),
            changes=self._updated,
            name=f"the {phase.name} phase",
        )
        if team.device.type == "cuda" and team.size > 1:
            self.replayed.refuse("several processes share each step")
        elif team.device.type == "cuda" and not all(map(_is_recordable, optimizer.param_groups)):
            self.replayed.refuse("its optimiser isn't capturable")

    @property
    def steps(self) -> int:
        return self.schedule.last_epoch

    @property
    def rate(self) -> float:
        """The first group's learning rate in the last step."""
        return self.optimizer.param_groups[0]["initial_lr"] * self.rate_factor(self.steps - 1)

    def step(self, parts: Sequence[Any]) -> dict[str, Tensor]:
        """Set the numbers that change between steps, in place, around :meth:`update`."""
        if window := self.settings.average_over:
            # Early on the window is a tenth of the steps so far, which forgets the random start.
            self.newest_share.fill_(max(1 / window, 10 / (10 + self.steps)))
        self._set_modes()
        logged = self.replayed(self.objective, parts)
        self.schedule.step()
        return logged

    def _set_modes(self) -> None:
        """Follow what has been unfrozen. A part that came frozen and in eval mode stays so."""
        if (learning := [p.requires_grad for p in self.unshared.parameters()]) != self.learning:
            self.learning, self.objective = learning, self.team.shared(self.unshared)
            self.in_eval = [*filter(_is_frozen, self.in_eval)]
        self.objective.train()
        for module in self.in_eval:
            module.eval()

    def update(self, parts: Sequence[Any]) -> dict[str, Tensor]:
        """Learn from this process's parts of a batch. Returns what to log, summed over items.

        It reads no value on the host, and uses no Python number that changes between steps.
        """
        logged = self.backward(parts)
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.settings.average_over:
            self._average()
        return logged

    def _updated(self) -> list[Tensor]:
        weights = [module.state_dict() for module in {self.objective, self.averaged}]
        found = tensors_of([weights, [*self.optimizer.state.values()], vars(self.scaler)])
        return [*{tensor.data_ptr(): tensor for tensor in found}.values()]

    def backward(self, parts: Sequence[Any]) -> dict[str, Tensor]:
        """Leave the gradient of the whole batch's mean, however unevenly its words are shared."""
        logged: dict[str, Any] = {}
        counts: list[Tensor] = []
        is_whole = len(parts) == self.team.size == 1
        for number, part in enumerate(parts, 1):
            waits = self.team.size > 1 and number < len(parts)
            with self.objective.no_sync() if waits else nullcontext():
                values = self._forward(part)
                loss, count = values["loss"], values.pop("count", values[ITEMS])
                if not is_whole:
                    counts.append(count.float())
                    # The total isn't known yet. A weight near 1 keeps float16 from overflowing.
                    if number == 1:
                        unit = self.team.total(counts[0]).clamp_min(1) / self.team.size
                    loss = loss * (count / unit)
                self.scaler.scale(loss).backward()
            for name, value in values.items():
                weight = 1 if name == ITEMS else values[ITEMS]
                logged[name] = logged.get(name, 0) + value.detach().float() * weight
        if not is_whole:  # the gradients have been averaged over the processes, so the count is too
            correction = unit * self.team.size / self.team.total(torch.stack(counts).sum())
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad.mul_(correction)
        return logged

    def _forward(self, batch: Any) -> dict[str, Tensor]:
        with autocast(self.team.device, self.settings.precision):
            if isinstance(batch, Mapping):
                found = self.objective(**batch)
            else:
                found = self.objective(*batch if isinstance(batch, tuple | list) else [batch])
        values = dict(found) if isinstance(found, Mapping) else {"loss": found}
        if not isinstance(loss := values.get("loss"), Tensor) or loss.ndim:
            raise InputError('an objective must return a scalar loss, or a dictionary with "loss"')
        values[ITEMS] = next((len(x) for x in tensors_of(batch) if x.ndim), 1)
        return {
            name: x if isinstance(x, Tensor) else loss.new_full((), x, dtype=torch.float32)
            for name, x in values.items()
            if isinstance(x, int | float) or getattr(x, "ndim", None) == 0
        }

    @torch.no_grad()
    def _average(self) -> None:
        # torch.optim.swa_utils reads its count and its decay on the host, in every step.
        for mean, newest in zip(self.averaged.parameters(), self.module.parameters(), strict=True):
            if newest.requires_grad:
                mean.lerp_(newest, self.newest_share)
        for kept, buffer in zip(self.averaged.buffers(), self.module.buffers(), strict=True):
            kept.copy_(buffer)

    def is_finite(self) -> bool:
        return bool(torch.stack([p.isfinite().all() for p in self.parameters]).all())

    def state_dict(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"weights": self.module, "averaged": self.averaged}
        parts |= {"optimizer": self.optimizer, "scaler": self.scaler}
        return {name: part.state_dict() for name, part in parts.items()} | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"])
        self.averaged.load_state_dict(state["averaged"])
        groups = zip(state["optimizer"]["param_groups"], self.optimizer.param_groups, strict=True)
        for saved, own in groups:  # the checkpoint may come from another device
            saved |= {name: own[name] for name in _OF_THIS_PROCESS if name in own}
            if len(saved["params"]) < len(own["params"]):  # version 1 left the frozen ones out
                ids = iter(saved["params"])
                saved["params"] = [next(ids) if p.requires_grad else -1 for p in own["params"]]
        self.optimizer.load_state_dict(state["optimizer"])
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])
        self.schedule = LambdaLR(self.optimizer, self.rate_factor, state["steps"] - 1)


def _is_frozen(module: nn.Module) -> bool:
    learning = [p.requires_grad for p in module.parameters()]
    return bool(learning) and not any(learning)


def _is_recordable(group: dict[str, Any]) -> bool:
    """Only then is the learning rate read on the device. Fused SGD has no ``capturable``."""
    return isinstance(group["lr"], Tensor) and group.get("capturable", True)
