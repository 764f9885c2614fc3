"""Ops that share work between steps behave, under every use of autograd, as plain PyTorch does."""

import gc
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from capblocks import recurrence
from capblocks.ops import pair_scores
from tests.ops.compare import assert_near, leaf, outcome, probe
from tests.ops.pair_formula import pair_formula

WIDTH = 192
IDS = torch.tensor([4, 1, 4])


class Loop(NamedTuple):
    """A step from ``[3, WIDTH]`` to the same, which reads one tensor that all steps share."""

    step: Callable
    tuned: Callable
    plain: Callable
    shared_shape: tuple

    def leaves(self):
        return leaf(3, WIDTH), nn.Parameter(leaf(*self.shared_shape, scale=WIDTH**-0.5))

    def run(self, op, x, shared, *, context=recurrence, wrap=lambda step: step):
        with context():
            for _ in range(3):
                x = wrap(partial(self.step, op))(x, shared)
        return x

    def assert_agrees(self, use):
        """``use(loop, x, shared)`` gives the same with the tuned op as with the plain one."""
        results = []
        for op, context in (self.tuned, recurrence), (self.plain, nullcontext):
            torch.manual_seed(0)
            run = partial(self.run, op, context=context)
            run.context = context
            results.append(use(run, *self.leaves()))
        assert_near(*results)


def pair_step(op, x, pairs):
    weight = torch.arange(WIDTH).cos()[None] / 8
    return x + op(pairs, x[:, None], weight).sin().mean((2, 3, 4))


LOOPS = {
    "linear": Loop(lambda op, x, weight: op(x, weight).tanh(), F.linear, F.linear, (WIDTH, WIDTH)),
    "lookup": Loop(lambda op, x, t: (x + op(IDS, t)).sin(), F.embedding, F.embedding, (6, WIDTH)),
    "pair_scores": Loop(pair_step, pair_scores, pair_formula, (3, 2, 2, WIDTH)),
}


@pytest.fixture(params=LOOPS)
def loop(request):
    return LOOPS[request.param]


def test_values_and_gradients(loop):
    loop.assert_agrees(lambda run, *leaves: outcome(run(*leaves), leaves))


def test_a_direct_use_of_the_shared_tensor_adds_to_its_gradient(loop):
    loop.assert_agrees(lambda run, x, shared: outcome([run(x, shared), shared**2], [x, shared]))


def test_the_shared_tensor_need_not_be_a_leaf(loop):
    loop.assert_agrees(lambda run, x, shared: outcome(run(x, shared.sin()), [x, shared]))


def test_the_shared_tensor_may_be_frozen(loop):
    loop.assert_agrees(lambda run, x, shared: outcome(run(x, shared.detach()), [x]))


def test_backward_twice_accumulates_twice(loop):
    def use(run, x, shared):
        loss = probe(run(x, shared))
        loss.backward(retain_graph=True)
        loss.backward()
        return x.grad, shared.grad

    loop.assert_agrees(use)


def test_a_pass_for_the_input_alone_is_not_counted_in_the_next(loop):
    def use(run, x, shared):
        loss = probe(run(x, shared))
        first = torch.autograd.grad(loss, x, retain_graph=True)
        loss.backward()
        return first, x.grad, shared.grad

    loop.assert_agrees(use)


def test_separate_backward_passes_inside_one_recurrence(loop):
    def use(run, x, shared):
        with run.context():
            for scale in 1, 2:
                probe(run(scale * x, shared)).backward()
        return x.grad, shared.grad

    loop.assert_agrees(use)


def test_an_optimiser_may_step_inside_a_recurrence(loop):
    def use(run, x, shared):
        with run.context():
            for _ in range(2):
                (gradient,) = torch.autograd.grad(probe(run(x, shared)), shared)
                with torch.no_grad():
                    shared -= 0.01 * gradient
        return gradient

    loop.assert_agrees(use)


def test_double_backward(loop):
    def use(run, *leaves):
        return outcome(torch.autograd.grad(probe(run(*leaves)), leaves, create_graph=True), leaves)

    loop.assert_agrees(use)


@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
@pytest.mark.parametrize("around", ["each step", "the loop"])
def test_checkpointing(loop, around, reentrant):
    def checkpointed(function):
        return partial(checkpoint, function, use_reentrant=reentrant)

    def use(run, x, shared):
        run = partial(run, wrap=checkpointed) if around == "each step" else checkpointed(run)
        probe(run(x, shared)).backward()
        return x.grad, shared.grad

    loop.assert_agrees(use)


@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
@pytest.mark.parametrize("inside", [False, True], ids=["backward-after", "backward-inside"])
def test_checkpointing_some_steps_of_a_layer(loop, reentrant, inside):
    def use(run, x, shared):
        y = x
        with run.context():
            for _ in range(2):
                y = run(
                    checkpoint(lambda y: run(y, shared), run(y, shared), use_reentrant=reentrant),
                    shared,
                )
            if inside:
                probe(y).backward()
        if not inside:
            probe(y).backward()
        return x.grad, shared.grad

    loop.assert_agrees(use)


@pytest.mark.parametrize("by", ["is_grads_batched", "vmap"])
def test_many_gradients_at_once(loop, by):
    def use(run, *leaves):
        y, vectors = run(*leaves), torch.randn(2, 3, WIDTH)
        if by == "vmap":
            return torch.func.vmap(lambda v: torch.autograd.grad(y, leaves, v))(vectors)
        return torch.autograd.grad(y, leaves, vectors, is_grads_batched=True)

    loop.assert_agrees(use)


def test_other_threads_and_optimisers_know_nothing_of_it():
    from torch.optim.optimizer import _global_optimizer_post_hooks

    layer, results = nn.Linear(4, 4), []
    with recurrence():
        thread = threading.Thread(target=lambda: results.append(layer(torch.ones(1, 4))))
        thread.start(), thread.join()
        assert not _global_optimizer_post_hooks
    assert results[0].grad_fn.name() == "AddmmBackward0"


def test_functional_gradients_for_each_sample(loop):
    def use(run, x, shared):
        gradient = torch.func.grad(lambda *leaves: run(*leaves).sum(), argnums=(0, 1))
        return torch.func.vmap(gradient, in_dims=(0, None))(torch.stack([x, -x]), shared)

    loop.assert_agrees(use)


def test_forward_mode_derivatives(loop):
    def use(run, x, shared):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(run(forward_ad.make_dual(x, x.cos()), shared))

    loop.assert_agrees(use)


@pytest.mark.parametrize("differentiated", [0, 1, 2], ids=["nothing", "the input", "everything"])
def test_nothing_outlives_the_graph_even_without_the_garbage_collector(loop, differentiated):
    def storages_used():
        leaves = loop.leaves()
        y = loop.run(loop.tuned, *leaves)
        if differentiated:
            torch.autograd.grad(y.sum(), leaves[:differentiated])
        return [weakref.ref(tensor.untyped_storage()) for tensor in (y, *leaves)]

    gc.disable()
    try:
        assert [storage() is None for storage in storages_used()] == [True] * 3
    finally:
        gc.enable()


def test_a_lazy_layer_takes_its_shape_inside_it():
    layer, x = nn.LazyLinear(3), torch.randn(2, 5)
    with recurrence():
        y = layer(x)
    assert_near(y, layer(x))
