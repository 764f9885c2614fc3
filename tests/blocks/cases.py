"""What a test needs to know of a block or model to build it, feed it and check it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest
import torch

from tests.ops.compare import assert_exact, outcome


@dataclass(frozen=True)
class Case:
    kind: type
    sizes: Callable
    """From a batch to the constructor's sizes."""
    inputs: Callable
    """From a batch to the tensors of a call, by name."""
    literal: Callable
    """The same call by the printed equations: ``(module, **inputs, **options)``."""
    call: Callable = lambda module, **inputs: module(**inputs)
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.kind.__name__, *(f"{k}={v}" for k, v in self.options.items())])

    def having(self, **options):
        return replace(self, options=self.options | options)

    def construct(self, batch, **options):
        return self.kind(**self.sizes(batch) | self.options | options)

    def build(self, batch, dtype=torch.float64, device="cpu", **options):
        """In eval mode, with no norm or bias left at a value that would hide its misuse."""
        torch.manual_seed(batch.seed)
        module = self.construct(batch, **options)
        with torch.no_grad():
            for parameter in module.parameters():
                if parameter.ndim == 1:
                    parameter += 0.2 * torch.randn_like(parameter)
        return module.to(device, dtype).eval()

    def feed(self, batch, dtype=torch.float64, device="cpu"):
        def place(x):
            return x.to(device, dtype).requires_grad_() if x.is_floating_point() else x.to(device)

        return {name: x if x is None else place(x) for name, x in self.inputs(batch).items()}

    def run(self, module, inputs):
        """The outputs, and the gradients of all inputs and parameters."""
        return outcome(self.call(module, **inputs), leaves(module, inputs))

    def evaluate(self, batch, dtype=torch.float64, device="cpu"):
        return self.run(self.build(batch, dtype, device), self.feed(batch, dtype, device))

    def assert_matches_equations(self, batch):
        module, inputs = self.build(batch), self.feed(batch)
        expected = outcome(self.literal(module, **inputs, **self.options), leaves(module, inputs))
        assert_exact(self.run(module, inputs), expected)


def leaves(module, inputs):
    floats = {name: x for name, x in inputs.items() if x is not None and x.requires_grad}
    return floats | dict(module.named_parameters())


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)
