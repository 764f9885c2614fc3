from functools import partial

import pytest
import torch

from capblocks import CiderDReward, CudaGraphed, greedy, sample
from capblocks.ops.trees import select
from capblocks.tokens import EOS
from tests.decoding.toy import DECODERS, MODELS, Toy, tiny_inputs, tiny_model, toy_images


def on_a_gpu(test):
    skip = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    return pytest.mark.cuda(skip(test))


def test_cpu_inputs_go_straight_to_the_function_without_gradients():
    model, images = Toy(), toy_images(2)
    torch.testing.assert_close(CudaGraphed(partial(greedy, model))(images), greedy(model, images))
    assert not CudaGraphed(model.head)(images).requires_grad
    assert CudaGraphed(max)(1, 2) == 2


@on_a_gpu
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["greedy", "beam"])
def test_replays_follow_new_values_and_new_shapes(kind, name):
    model, inputs = tiny_model(kind, device="cuda"), tiny_inputs(device="cuda")
    decode = partial(DECODERS[name], model, max_length=5, no_repeat_ngram=2, bad_endings=[4])
    graphed = CudaGraphed(decode)
    chosen = [0, 1], [2, 3], [3, 0, 1]
    batches = [select(inputs, torch.tensor(rows, device="cuda")) for rows in chosen]
    # Collected first, so that a replay that overwrote an earlier result would show.
    results = [graphed(batch) for batch in batches]
    torch.testing.assert_close(results, [decode(batch) for batch in batches])


@on_a_gpu
@pytest.mark.parametrize("autocast", [False, True])
def test_replays_follow_weights_changed_in_place(autocast):
    model, images = Toy().float().cuda(), toy_images(4).float().cuda()
    graphed = CudaGraphed(partial(greedy, model))
    for _ in range(2):
        with torch.autocast("cuda", enabled=autocast):
            torch.testing.assert_close(graphed(images), greedy(model, images))
        with torch.no_grad():
            model.head.weight.neg_()


@on_a_gpu
def test_each_replay_draws_new_samples():
    graphed = CudaGraphed(partial(sample, Toy().cuda(), samples=20, top_p=0.95))
    images = toy_images(4).cuda()
    assert not graphed(images).tokens.equal(graphed(images).tokens)


@on_a_gpu
def test_the_reward_can_be_captured():
    reward = CiderDReward([[[4, 5, 6], [4, 6]], [[6, 5, 7]]], eos=EOS)
    tokens, index = torch.tensor([[[4, 5, 6, EOS]], [[6, 5, EOS, 0]]]), torch.tensor([0, 1])
    expected = reward(tokens, index)
    torch.testing.assert_close(CudaGraphed(reward)(tokens.cuda(), index.cuda()).cpu(), expected)
