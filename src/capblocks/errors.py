"""Errors that tell a user what to change."""

import errno
import re
from importlib import import_module
from types import ModuleType

_NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


class InputError(ValueError):
    """A file or setting that can't be used. The command line prints it without a traceback."""


class MissingExtraError(ImportError):
    """An optional dependency that isn't installed."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that caused it, is any device's allocator giving up."""
    if error is None:
        return False
    # The CPU's allocator raises a plain RuntimeError, so only the message tells.
    says_so = isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))
    is_enomem = isinstance(error, OSError) and error.errno == errno.ENOMEM
    return (
        isinstance(error, MemoryError)
        or bool(says_so or is_enomem)
        or is_out_of_memory(error.__cause__)
    )


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}; from your capblocks checkout, run: pip install '.[{extra}]'"
        ) from error
