"""Whether two records of where features came from describe the same source."""

from typing import Any

import numpy as np

Source = dict[str, Any]

EXTERNAL: Source = {"kind": "external"}  # made by something that capblocks can't run again
# What a backbone's processor makes of these shows its scale, its offset and its order of channels.
TEST_COLOURS = (0, 0, 0), (255, 128, 64)

_WHERE_AND_HOW = (
    "name",
    "revision",
    "precision",
    "colours",
    "inventory",
)  # "phrases" stands for that


def identity(source: Source | None) -> Source | None:
    """What decides the features. The same weights under another name are the same source."""
    if source is None or "digest" not in source:
        return source
    return {key: value for key, value in source.items() if key not in _WHERE_AND_HOW}


def same_source(one: Source, other: Source) -> bool:
    if ("mean" in one and "digest" in other) or ("mean" in other and "digest" in one):
        # Format version 1 has no digest, so the name and the treatment of pixels must agree.
        old, new = (one, other) if "mean" in one else (other, one)
        colours = (np.array(TEST_COLOURS) / 255 - old["mean"]) / old["std"]
        return (
            all(old.get(key) == new.get(key) for key in ("kind", "name", "grid", "regions"))
            and new["size"] == [old["size"]] * 2
            and np.allclose(colours, new["colours"], atol=1e-3)
        )
    return identity(one) == identity(other)


def described(source: Source) -> str:
    if source == EXTERNAL:
        return "files made outside capblocks"
    if "name" not in source:
        return f"the {source.get('kind')} extractor"
    details = f"digest {source['digest']}" if "digest" in source else "as format version 1 ran it"
    details += f", inventory {source['phrases']}" if "phrases" in source else ""
    return f"the {source['kind']} model {source['name']} ({details})"
