"""All that suits one kind of hardware. Values never depend on it, beyond rounding and random draws.

It is the only home of PyTorch's private names, and wherever one is missing the plain path runs.
"""

from capblocks.tuned.conditions import reads_values, static_shapes
from capblocks.tuned.mode import recurrence
from capblocks.tuned.private import has_cpu_bfloat16 as has_cpu_bfloat16
from capblocks.tuned.replay import Replayed

__all__ = ["Replayed", "reads_values", "recurrence", "static_shapes"]
