import json
import socket
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from capblocks import AoABlock
from capblocks.bench import (
    Timing,
    bandwidth_ceiling,
    ceilings,
    count_flops,
    environment,
    matmul_ceiling,
    peak_memory,
    time_in_turns,
    timing,
)
from capblocks.tuned.linear import linear

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])]


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when one of its functions is called."""
    clock = SimpleNamespace(now=0.0, calls=[])

    def function(name, *durations):
        def call():
            clock.now += durations[min(clock.calls.count(name), len(durations) - 1)]
            clock.calls.append(name)

        return call

    clock.function = function
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def test_functions_warm_up_and_then_take_turns(clock):
    functions = {"a": clock.function("a", 100, 50, 1, 2, 3, 4, 40), "b": clock.function("b", 7)}
    timings = time_in_turns(functions, "cpu", min_seconds=0, min_rounds=5)
    assert "".join(clock.calls) == "aabb" + "ab" * 5
    assert timings["a"] == Timing(median=3, spread=2, fastest=1, first_call=100, rounds=5)
    assert timings["b"] == Timing(median=7, spread=0, fastest=7, first_call=7, rounds=5)


def test_rounds_go_on_until_the_time_is_used(clock):
    timings = time_in_turns({"a": clock.function("a", 1)}, "cpu", min_seconds=9.5, min_rounds=2)
    assert timings["a"].rounds == 10


def test_a_quick_function_is_repeated_within_its_turn(clock):
    timings = time_in_turns({"a": clock.function("a", 1e-4)}, "cpu", min_seconds=0, min_rounds=1)
    assert len(clock.calls) > 10
    assert timings["a"].median == pytest.approx(1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_is_the_most_alive_at_once(device):
    already_there = torch.ones(4096, device=device)

    def call():
        for _ in range(3):
            already_there.exp().exp()

    assert peak_memory(call, device) == 2 * already_there.nbytes


def test_freeing_an_older_tensor_does_not_hide_a_new_one():
    kept = []
    assert peak_memory(lambda: kept.append(torch.ones(4096)), "cpu") == 16384
    assert peak_memory(lambda: (kept.clear(), torch.ones(1024)), "cpu") == 4096


def test_peak_memory_sees_the_tuned_product():
    x, weight = torch.ones(4096, 16), torch.ones(2048, 16)
    assert peak_memory(lambda: linear(x, weight), "cpu") >= 4096 * 2048 * 4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_flops_of_a_block_forward_and_backward(device, dtype):
    block = AoABlock(128, device=device, dtype=dtype)
    x = torch.ones(3, 128, device=device, dtype=dtype, requires_grad=True)
    product = 2 * 3 * 256 * 256
    assert count_flops(lambda: block(x, x).sum().backward()) == 3 * product
    with torch.inference_mode():
        assert count_flops(lambda: block(x, x)) == product
    assert torch.backends.mkldnn.enabled


def test_flops_inside_fused_and_compiled_calls():
    x, lstm = torch.ones(1, 2, 5, 8), torch.nn.LSTM(8, 4)
    assert count_flops(lambda: F.scaled_dot_product_attention(x, x, x)) == 2 * (2 * 2 * 5 * 5 * 8)
    assert count_flops(lambda: lstm(x[0])) == 2 * 10 * (8 + 4) * 16
    assert count_flops(torch.compile(lambda: x[0, 0] @ x[0, 0].T)) == 2 * 5 * 5 * 8


def test_ceilings_take_the_best_turn_of_the_best_function(monkeypatch):
    def timings(functions, *_, **__):
        seconds = dict(zip(functions, (4, 2), strict=True))
        return {name: Timing(9, 0, seconds[name], 9, 1) for name in functions}

    monkeypatch.setattr(ceilings, "time_in_turns", timings)
    monkeypatch.setattr(ceilings, "_BEYOND_CACHES", 1024)
    assert matmul_ceiling("cpu") == 2 * 256**3 / 2
    assert bandwidth_ceiling("cpu") == 2 * 1024 / 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_environment_names_versions_but_not_the_host(device):
    facts = json.loads(json.dumps(environment(device)))
    assert (facts["device"], facts["torch"]) == (device, torch.__version__)
    assert facts["hardware"]
    assert socket.gethostname() not in facts.values()
