"""One optimiser step, and the state that it carries to the next."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from capblocks.hardware import autocast
from capblocks.ops.trees import map_tensors
from capblocks.training.corpus import Batch
from capblocks.training.recipe import Recipe
from capblocks.training.team import Team


class Learner:
    """Trains ``module`` on ``objective``. What counts as its result is ``averaged``."""

    def __init__(self, objective: nn.Module, module: nn.Module, recipe: Recipe, team: Team) -> None:
        self.module, self.recipe, self.team = module.to(team.device), recipe, team
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self.objective, self.optimizer = team.accelerator.prepare(objective, optimizer)
        self.averaged = copy.deepcopy(module) if recipe.average_over else module
        self.steps = 0

    def step(self, parts: Sequence[Batch], rate: float) -> dict[str, Tensor]:
        """Learn from this process's parts of a batch. Returns what to log, summed over images."""
        logged = self.backward(parts)
        if self.recipe.clip_norm:
            self.team.accelerator.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.steps += 1
        if self.recipe.average_over:
            self._average()
        return logged

    def backward(self, parts: Sequence[Batch]) -> dict[str, Tensor]:
        """Leave the gradient of the whole batch's mean, however unevenly its words are shared."""
        accelerator, device = self.team.accelerator, self.team.device
        logged: dict[str, Any] = {}
        count = torch.zeros((), device=device)
        self.objective.train()
        for part in parts:
            with nullcontext() if part is parts[-1] else accelerator.no_sync(self.objective):
                batch = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), part)
                with autocast(device, self.recipe.precision):
                    values = self.objective(*batch)
                accelerator.backward(values["loss"] * values["count"])
            count += values.pop("count")
            for name, value in values.items():
                logged[name] = logged.get(name, 0) + value.detach() * len(part.image_index)
        # The gradients have been averaged over the processes, so the count is too.
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        torch._foreach_div_(gradients, accelerator.reduce(count, "mean"))
        return logged

    @torch.no_grad()
    def _average(self) -> None:
        # Early on the window is a tenth of the steps so far, which forgets the random start.
        share = max(1 / self.recipe.average_over, 10 / (9 + self.steps))
        torch._foreach_lerp_([*self.averaged.parameters()], [*self.module.parameters()], share)
        for averaged, buffer in zip(self.averaged.buffers(), self.module.buffers(), strict=True):
            averaged.copy_(buffer)

    def is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self.parameters)

    def state_dict(self) -> dict[str, Any]:
        parts = {"weights": self.module, "averaged": self.averaged, "optimizer": self.optimizer}
        return {name: part.state_dict() for name, part in parts.items()} | {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"])
        self.averaged.load_state_dict(state["averaged"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]
