"""Comparing two computations in their values and their gradients."""

import torch

from capblocks.ops.trees import tensors_of


def leaf(*shape, scale=1.0, dtype=torch.float32):
    return (scale * torch.randn(shape, dtype=dtype)).requires_grad_()


def probe(outputs):
    """A scalar that weighs each element differently, the same way in every type and device."""
    total = torch.zeros((), dtype=torch.float64, requires_grad=True)
    for output in tensors_of(outputs):
        weights = torch.arange(output.numel(), device=output.device).double().cos()
        total = total + (output.double().flatten() * weights).sum()
    return total


def outcome(outputs, leaves):
    """The outputs, and the gradient of each leaf: zeros for one that had no part in them."""
    named = leaves if isinstance(leaves, dict) else dict(enumerate(leaves))
    gradients = torch.autograd.grad(probe(outputs), list(named.values()), materialize_grads=True)
    return {"outputs": tensors_of(outputs), "gradients": dict(zip(named, gradients, strict=True))}


def joined(result):
    """All gradients as one vector, since some are zero but for rounding."""
    gradients = [gradient.double().flatten() for gradient in result["gradients"].values()]
    return result["outputs"], torch.cat(gradients)


def assert_exact(actual, expected):
    """Equal but for float64's rounding."""
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-11)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_near(actual, expected, dtype=torch.float32):
    """Each tensor differs, relative to its norm, by no more than rounding in ``dtype`` explains."""
    tolerance = {torch.float32: 1e-5, torch.float16: 2**-7, torch.bfloat16: 2**-4}[dtype]
    pairs = zip(tensors_of(actual), tensors_of(expected), strict=True)
    for index, (ours, theirs) in enumerate(pairs):
        assert ours.shape == theirs.shape
        ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
        assert (ours - theirs).norm() <= tolerance * theirs.norm(), f"tensor {index} differs"


def graph_nodes(tensor):
    """The names of the operations that autograd recorded on the way to a tensor."""
    seen, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return {node.name() for node in seen}
