"""Replays against eager calls: of CUDA graphs on a GPU, and of recorded operations on the CPU."""

import random
from functools import partial

import pytest
import torch
from torch.overrides import has_torch_function

from capblocks import CiderDReward, CudaGraphed, greedy, sample
from capblocks.ops.trees import select
from capblocks.tokens import EOS
from capblocks.tuned import Replayed
from capblocks.tuned.matching import gaps, same_changes
from capblocks.tuned.recording import Recorder
from tests.decoding.toy import DECODERS, MODELS, Toy, tiny_inputs, tiny_model, toy_images
from tests.tuned.tape import NEEDS_CUDA, TapeRecorder

pytestmark = pytest.mark.filterwarnings("error:.*without CUDA graphs")


def trusted(graphed, *inputs):
    before = graphed.graphs
    for _ in range(3):
        graphed(*inputs)
    assert graphed.graphs == before + 1
    return graphed


def test_cpu_inputs_go_straight_to_the_function_without_gradients():
    model, images = Toy(), toy_images(2)
    torch.testing.assert_close(CudaGraphed(partial(greedy, model))(images), greedy(model, images))
    assert not CudaGraphed(model.head)(images).requires_grad
    assert CudaGraphed(max)(1, 2) == 2


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_replays_follow_new_values_and_new_shapes(kind, name, replaying_device):
    model, inputs = (
        make(device=replaying_device) for make in (partial(tiny_model, kind), tiny_inputs)
    )
    decode = partial(DECODERS[name], model, max_length=4, no_repeat_ngram=2, bad_endings=[4])
    chosen = [0, 1], [3, 0, 1], [2, 3], [1, 2, 3], [3, 1]
    batches = [select(inputs, torch.tensor(rows, device=replaying_device)) for rows in chosen]
    graphed = trusted(trusted(CudaGraphed(decode), batches[0]), batches[1])
    # Collected first, so that a replay that overwrote an earlier result would show.
    results = [graphed(batch) for batch in batches]
    torch.testing.assert_close(results, [decode(batch) for batch in batches])


@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_a_replay_stops_soon_after_the_last_caption_and_not_before(name, replaying_device):
    model, images = Toy().to(replaying_device), toy_images(4).to(replaying_device)
    steps = torch.zeros((), device=replaying_device)
    model.head.register_forward_hook(lambda *_: steps.add_(1) is None or None)
    decode = partial(DECODERS[name], model, max_length=24)
    graphed, taken = trusted(CudaGraphed(decode), images), []
    for eagerness in -50, 50, 0, -50:
        model.head.bias.data[EOS] = eagerness
        steps.zero_()
        result = graphed(images)
        taken.append(int(steps))
        torch.testing.assert_close(result, decode(images))
    assert (taken[0], taken[1], taken[3]) == (24, 8, 24)


@pytest.mark.parametrize("autocast", [False, True])
def test_replays_follow_weights_changed_in_place(autocast, replaying_device):
    model, images = (
        Toy().to(replaying_device, torch.float32),
        toy_images(4).float().to(replaying_device),
    )
    decode = torch.autocast(replaying_device, torch.bfloat16, autocast)(
        partial(greedy, model, max_length=4)
    )
    graphed = trusted(CudaGraphed(decode), images)
    for _ in range(2):
        model.head.weight.data.neg_()
        torch.testing.assert_close(graphed(images), decode(images))


def test_replays_draw_what_eager_calls_would(replaying_device):
    draw = partial(sample, Toy().to(replaying_device), samples=20, top_p=0.95, max_length=4)
    images, drawn = toy_images(4).to(replaying_device), []
    for function in trusted(CudaGraphed(draw), images), draw:
        torch.manual_seed(1)
        drawn.append([function(images).tokens.tolist() for _ in range(2)])
    assert drawn[0] == drawn[1]
    assert drawn[0][0] != drawn[0][1]


def test_the_reward_can_be_recorded(replaying_device):
    reward = CiderDReward([[[4, 5, 6], [4, 6]], [[6, 5, 7]]], eos=EOS)
    tokens, index = torch.tensor([[[4, 5, 6, EOS]], [[6, 5, EOS, 0]]]), torch.tensor([0, 1])
    expected = reward(tokens, index)
    tokens, index = tokens.to(replaying_device), index.to(replaying_device)
    graphed = trusted(CudaGraphed(reward), tokens.flip(0), index)
    torch.testing.assert_close(graphed(tokens, index).cpu(), expected)


def counting():
    calls = iter(range(1, 99))
    return lambda x: x * next(calls)


UNRECORDABLE = {
    "waits for the GPU at": lambda: lambda x: x * x.sum().item(),
    "draws random numbers on the host": lambda: lambda x: x * (random.random() < 2),
    "gave other results": counting,
}


@pytest.mark.parametrize("reason", UNRECORDABLE)
def test_what_cannot_be_replayed_runs_eagerly_and_says_why(reason, replaying_device):
    graphed, x = Replayed(UNRECORDABLE[reason](), name="it"), torch.ones(2, device=replaying_device)
    with pytest.warns(UserWarning, match=f"it runs without CUDA graphs.*{reason}") as caught:
        results = [graphed(x).tolist() for _ in range(6)]
    assert (len(caught), graphed.graphs) == (1, 0)
    assert results[-1] == [{"w": 2, "d": 1, "g": 7}[reason[0]]] * 2  # recording made one more call


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=NEEDS_CUDA)])
def test_a_failed_recording_leaves_the_gpu_usable(device):
    def waits_unnoticed(x):
        noise = torch.rand_like(x)
        torch.cuda.current_stream().query()
        return noise

    graphed, x = Replayed(waits_unnoticed), torch.ones(9, device=device)
    with pytest.warns(UserWarning, match="recording failed"):
        results = {graphed(x).sum().item() for _ in range(4)}
    assert len(results) == 4
    assert trusted(Replayed(torch.rand_like), x)(x).std() > 0


def test_a_doubted_graph_is_replaced_if_the_function_has_changed(replaying_device):
    factor, x = [2], torch.ones(2, device=replaying_device)
    graphed = trusted(Replayed(lambda x: x * factor[0]), x)
    factor[0] = 3
    graphed.doubt()
    assert [graphed(x)[0].item() for _ in range(5)] == [3] * 5
    assert graphed.graphs == 1


def test_a_learning_rate_that_is_a_python_number_is_noticed(replaying_device):
    weight, rate = torch.zeros(9, device=replaying_device), [0]

    def step(x):
        weight.add_(x, alpha=rate[0])
        return x.sum()

    graphed = Replayed(step, changes=lambda: [weight])
    with pytest.warns(UserWarning, match="gave other results"):
        [graphed(torch.ones_like(weight)) for rate[0] in range(1, 6)]
    assert weight.tolist() == [15] * 9


def test_a_module_among_the_arguments_is_watched(replaying_device):
    layer, x = torch.nn.LeakyReLU(0.5), -torch.ones(1, device=replaying_device)
    graphed = trusted(Replayed(lambda layer, x: layer(x)), layer, x)
    layer.negative_slope = 0.501
    assert graphed(layer, x).item() == pytest.approx(-0.501)
    with pytest.warns(UserWarning, match="new in nearly every call"):
        results = [graphed(layer, x).item() for layer.negative_slope in range(200)]
    assert results == [-n for n in range(200)]


def test_a_graph_that_leaves_no_room_for_an_eager_step_is_given_up(replaying_device, monkeypatch):
    for kind in Recorder, TapeRecorder:
        monkeypatch.setattr(kind, "has_room", lambda *_: False)
    graphed, x = Replayed(torch.neg), torch.ones(1, device=replaying_device)
    with pytest.warns(UserWarning, match="too little of the GPU's memory"):
        assert [graphed(x).item() for _ in range(4)] == [-1] * 4
    assert not graphed.graphs


def test_a_gap_that_two_replays_also_have_is_rounding():
    before, replayed, eager = ([torch.full((4,), x)] for x in (0.0, 1.1, 1.0))
    assert not same_changes(before, replayed, eager, gaps(replayed, replayed))
    assert same_changes(before, replayed, eager, gaps(replayed, [torch.full((4,), 1.05)]))
    assert not same_changes(before, replayed, eager, gaps(replayed, [torch.full((4,), 1.09)]))


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=NEEDS_CUDA)])
def test_on_a_gpu_functions_are_tuned_only_for_a_graph(device):
    model, images, tuned = Toy().to(device), toy_images(2).to(device), []
    model.head.register_forward_hook(lambda _, x, y: tuned.append(has_torch_function(x)))
    greedy(model, images)
    assert set(tuned) == {False}
    tuned.clear()
    trusted(CudaGraphed(partial(greedy, model)), images)
    assert set(tuned) == {True}
