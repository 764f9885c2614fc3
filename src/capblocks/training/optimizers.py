"""The optimiser of a phase: AdamW, or the user's own."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from capblocks.errors import InputError
from capblocks.settings import check_names
from capblocks.training.plan import Phase


@contextmanager
def optimizer_of(phase: Phase, weight_decay: float) -> Iterator[Optimizer]:
    """With each group's full learning rate as its ``initial_lr``, where schedulers look for it.

    An instance of the user's is put back as it was, so that each phase starts it anew.
    """
    if phase.optimizer is None:
        optimizer, scale = _adamw(phase.module, phase.rate, weight_decay), 1.0
    else:
        optimizer, has_own_rates = _built(phase.optimizer, phase.module, phase.rate)
        scale = phase.own_rate_scale if has_own_rates else 1.0
    before, device = copy.deepcopy(optimizer.state_dict()), _parameters(phase.module)[0].device
    for group in optimizer.param_groups:
        group["initial_lr"] = float(group.get("initial_lr", group["lr"])) * scale
        if group.get("fused") or group.get("capturable"):  # these can read it on the device
            group["lr"] = torch.tensor(group["initial_lr"], device=device)
    try:
        yield optimizer
    finally:
        optimizer.load_state_dict(before)


def optimizer_identity(choice: Any, module: nn.Module) -> str | None:
    """Its class, and each group's settings, without a learning rate that the loop chooses."""
    if choice is None:
        return None
    optimizer, _ = _built(choice, module, 0.0)
    groups = (
        ", ".join(f"{k}={x}" for k, x in group.items() if _is_setting(k, x))
        for group in optimizer.param_groups
    )
    return f"{type(optimizer).__name__}({'; '.join(groups)})"


def _is_setting(name: str, value: Any) -> bool:
    is_plain = isinstance(value, int | float | str | tuple) and bool(value)
    return is_plain and name not in ("fused", "foreach", "capturable")


def _adamw(module: nn.Module, rate: float, weight_decay: float) -> Optimizer:
    parameters = _parameters(module)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(
        groups, rate, weight_decay=weight_decay, fused=True, capturable=parameters[0].is_cuda
    )


def _built(choice: Any, module: nn.Module, rate: float) -> tuple[Optimizer, bool]:
    """The optimiser, and whether it chose its own learning rates."""
    if isinstance(choice, str):
        known = [name for name, x in vars(torch.optim).items() if inspect.isclass(x)]
        check_names([choice], [name for name in known if name != "Optimizer"], "optimizer")
        choice = getattr(torch.optim, choice)
    takes_rate = False
    if callable(choice):
        takes_rate = "lr" in inspect.signature(choice).parameters
        takes_rate &= "lr" not in getattr(choice, "keywords", ())
        choice = choice(_parameters(module), **{"lr": rate} if takes_rate else {})
    if not isinstance(choice, Optimizer):
        raise InputError(f"optimizer must be a torch optimiser or make one, got {choice!r}")
    if getattr(inspect.signature(choice.step).parameters.get("closure"), "default", None):
        raise InputError(f"{type(choice).__name__} needs a closure, which this loop doesn't give")
    if not {p for group in choice.param_groups for p in group["params"]} <= {*module.parameters()}:
        raise InputError(
            "the optimiser holds parameters of another model; give its class, or a function from "
            "parameters to an optimiser"
        )
    return choice, not takes_rate


def _parameters(module: nn.Module) -> list[nn.Parameter]:
    """The frozen ones too, since a callback may unfreeze them."""
    parameters = [p for p in module.parameters() if p.is_floating_point() or p.requires_grad]
    if not any(p.requires_grad for p in parameters):
        raise InputError(f"{type(module).__name__} has no parameters to train")
    return parameters
