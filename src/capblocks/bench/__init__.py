"""Time the blocks, or your own modules, on the CPU or a GPU."""

from capblocks.bench.cases import CASES
from capblocks.bench.ceilings import bandwidth_ceiling, matmul_ceiling
from capblocks.bench.flops import count_flops
from capblocks.bench.hardware import environment
from capblocks.bench.memory import peak_memory
from capblocks.bench.results import Ceilings, Measured, Row
from capblocks.bench.run import Report, bench
from capblocks.bench.sizes import SIZES, Size
from capblocks.bench.timing import Timing, time_in_turns

__all__ = [
    "CASES",
    "SIZES",
    "Ceilings",
    "Measured",
    "Report",
    "Row",
    "Size",
    "Timing",
    "bandwidth_ceiling",
    "bench",
    "count_flops",
    "environment",
    "matmul_ceiling",
    "peak_memory",
    "time_in_turns",
]
