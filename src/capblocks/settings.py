"""Checking a user's settings against their annotations, with errors of one line."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from capblocks.errors import InputError

Count = Annotated[int, Field(ge=1, lt=2**32)]
CountOrZero = Annotated[int, Field(ge=0, lt=2**32)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]

_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "sequence_str": "a list",
    "greater_than": "above {gt:,g}",
    "greater_than_equal": "at least {ge:,g}",
    "less_than_equal": "at most {le:,g}",
}
_adapter = cache(TypeAdapter)


def check_value(name: str, kind: Any, value: Any) -> Any:
    """Returns the value, with a NumPy scalar as a plain number."""
    try:
        plain = value.item() if isinstance(value, np.generic) else value
        _adapter(kind).validate_python(plain, strict=True)
    except ValidationError as failure:
        error = failure.errors()[0]
        wanted = _WANTED.get(error["type"], "").format(**error.get("ctx", {}))
        wanted = wanted or error["msg"].removeprefix("Input should be ")
        raise InputError(f"{name} must be {wanted}, got {value!r}") from None
    return plain


def check_fields(settings: Any) -> None:
    """Check each field of a frozen dataclass."""
    for field in fields(settings):
        value = check_value(field.name, field.type, getattr(settings, field.name))
        object.__setattr__(settings, field.name, value)


def check_names(given: Iterable[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise InputError(f"there is no {what} {name!r}; {hint}")
