from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from capblocks import MaskedCrossEntropy
from capblocks.tokens import PAD
from capblocks.tuned import static_shapes


def problem(vocab_size=9, length=4, dtype=torch.float64):
    torch.manual_seed(0)
    targets = torch.randint(1, vocab_size, (2, 3, length))
    targets[0, 1, 2:] = targets[1, 2] = PAD
    hidden = torch.randn(2, 3, length, 8, dtype=dtype, requires_grad=True)
    return hidden, nn.Linear(8, vocab_size, dtype=dtype), targets


def assert_matches_pytorch(loss, hidden, head, targets, fused):
    actual = loss(hidden, targets, head=head) if fused else loss(head(hidden), targets)
    options = {"label_smoothing": loss.label_smoothing, "reduction": loss.reduction}
    expected = F.cross_entropy(head(hidden).movedim(-1, 1), targets, ignore_index=PAD, **options)
    torch.testing.assert_close(actual, expected)
    leaves, weights = [hidden, *head.parameters()], torch.rand_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, leaves, weights) for x in (actual, expected))
    )


@pytest.mark.parametrize("fused", [False, True], ids=["logits", "head"])
@pytest.mark.parametrize("smoothing", [0, 0.2, 1])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("static", [False, True], ids=["real tokens", "static shapes"])
def test_matches_pytorch_in_values_and_gradients(fused, smoothing, reduction, static, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: static)
    assert_matches_pytorch(MaskedCrossEntropy(smoothing, reduction), *problem(), fused)


@pytest.mark.parametrize("fused", [False, True], ids=["logits", "head"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matches_pytorch_when_large_enough_to_be_chunked(fused, dtype):
    assert_matches_pytorch(MaskedCrossEntropy(0.1), *problem(10_000, 60, dtype), fused)


def test_the_head_sees_each_real_token_once_in_chunks():
    (hidden, head, targets), rows = problem(10_000, 60, torch.float32), []
    head.register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    MaskedCrossEntropy()(hidden, targets, head=head)
    assert len(rows) > 1
    assert sum(rows) == (targets != PAD).sum()


@pytest.mark.parametrize("static", [False, True], ids=["real tokens", "static shapes"])
def test_a_mask_hides_anything_and_lets_id_zero_be_a_word(static, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: static)
    logits = torch.tensor([[1.0, 2.0], [torch.nan, torch.inf]], requires_grad=True)
    loss = MaskedCrossEntropy()(logits, torch.tensor([0, -100]), torch.tensor([True, False]))
    loss.backward()
    torch.testing.assert_close(loss, -logits[0].log_softmax(0)[0])
    assert logits.grad[1].tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_batch_with_nothing_real_gives_zeros_in_every_dtype(dtype):
    hidden, head, targets = problem(dtype=dtype)
    loss = MaskedCrossEntropy(0.1)(hidden, torch.full_like(targets, PAD), head=head)
    loss.backward()
    assert loss == 0
    assert (hidden.grad == 0).all()
    assert (head.weight.grad == 0).all()


def test_half_precision_is_summed_without_overflow():
    logits = torch.tensor([60_000, -60_000], dtype=torch.float16).expand(3, 2)
    assert MaskedCrossEntropy(reduction="sum")(logits, torch.ones(3, dtype=torch.long)) == 360_000


def test_runs_without_reading_a_value():
    hidden, head, targets = (x.to("meta") for x in problem())
    assert MaskedCrossEntropy(0.1)(hidden, targets, head=head).is_meta


def test_wrong_arguments_are_named():
    hidden, head, targets = problem()
    with pytest.raises(ValueError, match=r"logits must have shape \[2, 3, 4, 8\]"):
        MaskedCrossEntropy()(head(hidden), targets, head=head)
    with pytest.raises(TypeError, match="mask must be boolean"):
        MaskedCrossEntropy()(head(hidden), targets, targets)
    with pytest.raises(ValueError, match="label_smoothing must be between 0 and 1"):
        MaskedCrossEntropy(1.5)


@pytest.mark.parametrize("pad", [None, -100, 7])
@pytest.mark.parametrize("path", [nullcontext, static_shapes])
def test_id_0_is_a_word_when_the_padding_is_another(pad, path):
    logits, targets = torch.randn(4, 9), torch.tensor([0, 3, 0, pad or 1])
    with path():
        loss = MaskedCrossEntropy(pad=pad)(logits, targets)
    torch.testing.assert_close(loss, F.cross_entropy(logits, targets, ignore_index=pad or -100))
