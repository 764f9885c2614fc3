"""Checking that a model of your own obeys the :class:`~capblocks.Captioner` protocol."""

from typing import Any

import torch

from capblocks.decoding.constraints import Constraints
from capblocks.decoding.modes import evaluating
from capblocks.decoding.protocol import Captioner, a_weight_of
from capblocks.testing.leaves import cloned, parts_of
from capblocks.testing.probe import STEPS, Probe
from capblocks.testing.rules import require, rule
from capblocks.tokens import BOS, EOS, PAD, UNK

__all__ = ["check_captioner"]


def check_captioner(
    model: Captioner,
    inputs: Any,
    *,
    padded: Any = None,
    tolerance: float | None = None,
    bos: int = BOS,
    eos: int = EOS,
    pad: int = PAD,
    unk: int | None = UNK,
) -> None:
    """Raise an ``AssertionError`` that names the first rule the model breaks, and where.

    It checks shapes; that results depend on an image and its caption and on nothing else, however
    rows are reordered or dropped; ``unroll``; gradients; padding; and every way of decoding.
    The model runs in eval mode. Its mode, its gradients and the random state are left as they were.

    Args:
        model: Any object, a module or not.
        inputs: Two or more different images, as ``encode`` takes them. If they are tensors
            ``[B, ...]``, or tuples and dictionaries of them, subsets are encoded too.
        padded: The same images with more padding, which must change nothing.
        tolerance: The difference put down to rounding, as a share of a tensor's largest value.
            By default it follows the precision that the model computes in.
        bos: With ``eos``, ``pad`` and ``unk``, the special ids, as in :class:`Constraints`.

    Example:
        >>> from capblocks.models import AoANet
        >>> model = AoANet.from_preset("tiny", vocab_size=100, feature_dim=32)
        >>> check_captioner(model, torch.randn(2, 36, 32))
        >>> model.start = lambda memory, groups: {"cell": torch.zeros(2 * groups, 64)}
        >>> check_captioner(model, torch.randn(2, 36, 32))
        Traceback (most recent call last):
        AssertionError: Broken rule: each tensor of the state is [B, G, ...].
        state['cell'] has shape [6, 64], which should begin with [2, 3]
    """
    _check_interface(model)
    parts, device = parts_of(model), a_weight_of(model).device
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with (
        evaluating(*parts.values()),
        torch.random.fork_rng(devices, device_type=kind),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        rules = Constraints(max_length=STEPS, bos=bos, eos=eos, pad=pad, unk=unk)
        probe = Probe(model, cloned(inputs), rules, tolerance)
        probe.check_determinism()
        probe.check_interleaving()
        probe.check_images_are_apart()
        probe.check_captions_are_apart()
        probe.check_reordering()
        probe.check_dependence()
        if hasattr(model, "unroll"):
            probe.check_unroll()
        if padded is not None:
            probe.check_padding(padded)
        probe.check_gradients(parts)
        probe.check_decoding()


@rule("a captioner has encode, start, step and a head")
def _check_interface(model: Any) -> None:
    for name in "encode", "start", "step":
        require(callable(getattr(model, name, None)), f"there is no method {name}")
    head = getattr(model, "head", None)
    alike = all(hasattr(head, name) for name in ("in_features", "out_features"))
    require(alike, f"head is a {type(head).__name__}, not an nn.Linear or a layer like it")
