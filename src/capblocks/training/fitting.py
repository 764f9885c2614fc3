"""``fit``: any objective on any dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import default_collate

from capblocks.data.examples import Examples
from capblocks.errors import InputError
from capblocks.settings import Amount, Count, check_names, check_value
from capblocks.training.identity import module_identity, steady, tensors_digest
from capblocks.training.loop import Loop
from capblocks.training.plan import Event, LoopSettings, Phase
from capblocks.training.run import Run
from capblocks.training.team import Team

_ITEMS_RECOGNISED = 8


def fit(
    objective: nn.Module,
    dataset: Examples,
    out: str | Path,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    learning_rate: float = 1e-3,
    module: nn.Module | None = None,
    collate: Callable[[list[Any]], Any] = default_collate,
    validate: Callable[[Any], Any] | None = None,
    optimizer: Any = None,
    device: torch.device | str | None = None,
    workers: int = 0,
    callbacks: Sequence[Callable[[Event], Any]] = (),
    trackers: Any = (),
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Minimise an objective, and return the best epoch, whose weights are also in ``out/model``.

    This is the loop that :func:`train` runs. The same call again resumes, and under ``torchrun`` or
    ``accelerate launch`` every process makes the same call.

    Args:
        objective: Its ``forward`` takes a batch, with a tuple or a dictionary unpacked. It returns
            the mean loss, or a dictionary of ``"loss"`` and other scalars to log. A ``"count"``
            says what that mean was over, if not the items, so that a split batch adds up.
        dataset: Anything with a length and items. Random augmentation is seeded.
        batch_size: The items of one step, over all processes.
        module: The part of the objective that is trained, saved and returned; by default, all.
        collate: From a list of items to a batch.
        validate: From the module to a score or a dictionary of them, after each epoch. The first
            score decides which epoch is kept, and higher is better. Without it the last is kept.
        optimizer: AdamW by default. Else a class, its name in ``torch.optim``, a function from
            parameters to an optimiser, or an optimiser. One that sets its own ``lr`` keeps it.
        workers: The processes that read the dataset. With 0, this one does.
        callbacks: Functions of an :class:`Event`.
        trackers: Names of Accelerate's trackers, or instances of its ``GeneralTracker``.
        settings: Those of :class:`LoopSettings`.
    """
    check_names(settings, [field.name for field in fields(LoopSettings)], "setting")
    epochs = check_value("epochs", Count, epochs)
    batch_size = check_value("batch_size", Count, batch_size)
    learning_rate = check_value("learning_rate", Amount, learning_rate)
    module = objective if module is None else module
    if not isinstance(objective, nn.Module) or module not in objective.modules():
        raise InputError("the objective must be a torch module that holds what it trains")
    if not len(dataset):
        raise InputError("the dataset is empty")
    chosen, team = LoopSettings(**settings), Team(device)
    team.check_share(len(dataset), batch_size, "batch_size")
    phase = Phase(
        name="fit",
        objective=objective,
        module=module,
        items=len(dataset),
        read=partial(_read, dataset, collate),
        epochs=epochs,
        batch_size=batch_size,
        rate=learning_rate,
        passes=chosen.accumulate,
        optimizer=optimizer,
        validate=validate and partial(_scores, validate),
    )
    some = [*range(0, len(dataset), -(-len(dataset) // _ITEMS_RECOGNISED))]
    identity = {
        "objective": type(objective).__name__,
        "data": [len(dataset), steady(lambda: tensors_digest(phase.read(some)()))],
        "validation": validate is not None,
        **module_identity(module, optimizer),
        **{"epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate},
        **chosen.identity(),
    }
    run = Run(Path(out), identity, team, trackers, chosen.tensorboard)
    loop = Loop(team, run, chosen, workers, callbacks, progress)
    return loop.complete(module, lambda: loop.fit(phase))


def _read(dataset: Examples, collate: Callable, indices: list[int]) -> Callable[[], list[Any]]:
    batch = collate([dataset[index] for index in indices])  # now, since it may be random too
    return lambda: [dict(batch) if isinstance(batch, Mapping) else batch]


def _scores(validate: Callable[[Any], Any], module: nn.Module) -> Mapping[str, Any]:
    found = validate(module)
    return found if isinstance(found, Mapping) else {"score": found}
