"""What a benchmark finds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from capblocks.bench.plot import save_plot
from capblocks.bench.sizes import Size
from capblocks.bench.table import format_table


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
    peak_memory: int  # bytes
    ceiling_share: float  # the least time that the ceilings allow, over the median


@dataclass(frozen=True)
class Row:
    """One pass of one block, at one size and dtype."""

    name: str
    size: str
    dtype: str
    direction: str  # "forward" or "forward+backward"
    flops: int
    bytes: int
    bound: Literal["matmul", "bandwidth"]  # the ceiling that allows less
    eager: Measured
    compiled: Measured | None
    not_compiled: str | None  # why not


@dataclass(frozen=True, repr=False)
class Report:
    """The rows, with what they were measured on. Print it for a table."""

    environment: dict[str, Any]
    ceilings: Ceilings
    sizes: list[Size]
    rows: list[Row]

    def __repr__(self) -> str:
        return format_table(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for ``json.dumps``."""
        return asdict(self)

    def plot(self, path: str | Path) -> None:
        """Draw the times and ceiling shares, in the format that the file's suffix names."""
        save_plot(self, Path(path))
