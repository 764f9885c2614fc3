"""What a benchmark finds."""

from dataclasses import dataclass
from typing import Any, Literal

from capblocks.bench.sizes import Size


@dataclass(frozen=True)
class Ceilings:
    """The device's measured limits."""

    matmul: dict[str, float]  # FLOP/s, by dtype
    bandwidth: float  # bytes a second


@dataclass(frozen=True)
class Measured:
    """One way of running a pass. Times are in seconds."""

    median: float
    spread: float  # the interquartile range
    first_call: float  # for the compiled form, mostly compiling
    peak_memory: int | None  # bytes; a graph's is set aside beforehand, so it has none
    ceiling_share: float | None  # the least time that the ceilings allow, over the median
    speedup: float | None = None  # over the first of several targets, run eagerly


@dataclass(frozen=True)
class Row:
    """One pass of one block, at one size and dtype."""

    name: str
    size: str
    dtype: str
    direction: str  # "forward" or "forward+backward"
    flops: int | None  # None if they can't be counted
    bytes: int
    bound: Literal["matmul", "bandwidth"] | None  # the ceiling that allows less
    eager: Measured
    compiled: Measured | None
    not_compiled: str | None  # why not
    graphed: Measured | None = None  # replayed as a CUDA graph


@dataclass(frozen=True)
class Results:
    """The rows, with what they were measured on."""

    environment: dict[str, Any]
    ceilings: Ceilings
    sizes: list[Size]
    rows: list[Row]
