"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from capblocks.errors import InputError

Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, …  [default: the fastest here]")]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"],
    Option(help="By default, the 16-bit type that the hardware has, if any."),
]
Join = Annotated[
    Literal["auto", "id", "name"],
    Option(parser=str, metavar="auto|id|name", help="Whether a bare 7 is the id 7 or 7.jpg."),
]
Column = Annotated[
    list[str] | None,
    Option(metavar="ROLE=NAME", help="The field that is the image, id, text or split; repeat it."),
]
Tokenizer = Annotated[
    Literal["auto", "ptb", "unicode", "spaces"] | None,
    Option(help="How captions are cut for scoring. By default, as suits their script."),
]
Photos = Annotated[
    Path | None,
    Option("--photos", "--images", help="The folder or dataset of photos, for the judge."),
]
Judge = Annotated[
    str | None,
    Option(help="A CLIP-like model's name or folder.  [default: google/siglip-base-patch16-224]"),
]
Quiet = Annotated[bool, Option("--quiet", help="Hide progress.")]


def assignments(option: str, values: list[str] | None) -> dict[str, str]:
    """``["a=1", "b=2"]`` as a dictionary."""
    pairs: dict[str, str] = {}
    for text in values or ():
        name, equals, value = text.partition("=")
        if not (name and equals and value):
            raise InputError(f"{option} takes NAME=VALUE, got {text!r}")
        if name in pairs:
            raise InputError(f"{option} {name} is given twice")
        pairs[name] = value
    return pairs
