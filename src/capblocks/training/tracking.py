"""Sending a run's figures to Accelerate's trackers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from capblocks.errors import InputError, import_extra


class Trackers:
    """Names such as ``"wandb"``, or instances of ``GeneralTracker``. The main process logs."""

    def __init__(self, choices: Any, tensorboard: bool, folder: Path) -> None:
        choices = list(choices) if isinstance(choices, list | tuple) else [choices]
        choices += ["tensorboard"] * (tensorboard and "tensorboard" not in choices)
        self.loggers = [(choice, _logger(choice, folder)) for choice in choices]

    @contextmanager
    def started(self, identity: dict[str, Any]) -> Iterator[None]:
        settings = {k: x for k, x in identity.items() if isinstance(x, int | float | str)}
        with ExitStack() as stack:
            for choice, logger in self.loggers:
                # TensorBoard takes the project's name for its folder, and shows settings as a run.
                is_local = choice in ("tensorboard", "all")
                logger.init_trackers(*["tensorboard"] if is_local else ["capblocks", settings])
                for tracker in logger.trackers:
                    stack.callback(tracker.finish)
            yield

    def log(self, group: str, values: dict[str, float], step: int) -> None:
        for _, logger in self.loggers if values else ():
            logger.log({f"{group}/{name}": x for name, x in values.items()}, step)


def _logger(choice: Any, folder: Path) -> Accelerator:
    if choice == "tensorboard":
        import_extra("tensorboard", extra="logs")
    try:
        logger = Accelerator(log_with=choice, project_dir=folder)
    except (ValueError, TypeError) as error:
        raise InputError(f"there is no tracker {choice!r}: {error}") from error
    if not logger.log_with:  # Accelerate would go on without it
        raise InputError(f"the tracker {choice} isn't installed")
    return logger
