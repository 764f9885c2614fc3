"""Errors that tell a user what to change."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file or setting that can't be used. The command line prints it without a traceback."""


class MissingExtraError(ImportError):
    """An optional dependency that isn't installed."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; from your capblocks checkout, run: pip install '.[{extra}]'"
        ) from error
