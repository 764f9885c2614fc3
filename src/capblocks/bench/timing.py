"""Timing several functions fairly against each other."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch.utils.benchmark import Measurement, TaskSpec

# A turn repeats a quick function for this long, so that reading the clock costs little beside it.
_TURN_SECONDS = 0.005


@dataclass(frozen=True)
class Timing:
    """Seconds a call."""

    median: float
    spread: float  # the interquartile range
    fastest: float
    first_call: float  # with any compiling, and no part of the other figures
    rounds: int


def time_in_turns(
    functions: Mapping[str, Callable[[], object]],
    device: torch.device | str,
    *,
    min_seconds: float = 1.0,
    min_rounds: int = 5,
) -> dict[str, Timing]:
    """Warm each function up with two calls, then time them in rounds, one turn each a round.

    Whatever else slows the machine therefore slows them alike. On CUDA, events time each turn.

    Args:
        functions: By name. They take no arguments, and their results are dropped.
        device: Where they do their work.
        min_seconds: The least time that the rounds take, all functions together.
        min_rounds: The least number of rounds.

    Example:
        >>> x = torch.randn(1000)
        >>> timings = time_in_turns({"exp": x.exp, "tanh": x.tanh}, "cpu", min_seconds=0)
        >>> timings["tanh"].rounds
        5
    """
    device = torch.device(device)
    first_calls, calls_a_turn = {}, {}
    for name, function in functions.items():
        first_calls[name] = _by_clock(function, 1, device)
        calls_a_turn[name] = math.ceil(_TURN_SECONDS / max(_by_clock(function, 1, device), 1e-6))

    stopwatch = _by_events if device.type == "cuda" else _by_clock
    turns: dict[str, list[float]] = {name: [] for name in functions}
    rounds, deadline = 0, time.perf_counter() + min_seconds
    while functions and (rounds < max(min_rounds, 1) or time.perf_counter() < deadline):
        for name, function in functions.items():
            turns[name].append(stopwatch(function, calls_a_turn[name], device))
        rounds += 1
    return {name: _summary(turns[name], calls_a_turn[name], first_calls[name]) for name in turns}


def _summary(turns: list[float], calls_a_turn: int, first_call: float) -> Timing:
    measured = Measurement(calls_a_turn, turns, TaskSpec(stmt="", setup=""))
    return Timing(measured.median, measured.iqr, min(measured.times), first_call, len(turns))


def _by_clock(function: Callable[[], object], calls: int, device: torch.device) -> float:
    _finish_queued_work(device)
    start = time.perf_counter()
    for _ in range(calls):
        function()
    _finish_queued_work(device)
    return time.perf_counter() - start


def _by_events(function: Callable[[], object], calls: int, device: torch.device) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.current_stream(device)
    _finish_queued_work(device)
    start.record(stream)
    for _ in range(calls):
        function()
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end) / 1000


def _finish_queued_work(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
