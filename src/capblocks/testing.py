"""Checking that a model of your own obeys the :class:`~capblocks.Captioner` protocol."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from capblocks.decoding.beam import beam_search
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, leading_tensor
from capblocks.decoding.stepwise import greedy, sample
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.ops.log_probs import target_log_probs
from capblocks.ops.scan import Step
from capblocks.ops.shapes import check_shape
from capblocks.ops.trees import map_tensors, select, tensors_of
from capblocks.tokens import BOS, EOS, PAD, UNK

__all__ = ["check_captioner"]

_STEPS = 4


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
    parts, device = _parts(model), model.head.weight.device
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with (
        _in_eval_mode(parts),
        torch.random.fork_rng(devices, device_type=kind),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        rules = Constraints(max_length=_STEPS, bos=bos, eos=eos, pad=pad, unk=unk)
        probe = _Probe(model, _copy(inputs), rules, tolerance)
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


@contextmanager
def _rule(rule: str) -> Iterator[None]:
    """Whatever goes wrong inside, in a check or in the model, is reported as breaking this rule."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
        raise AssertionError(f"Broken rule: {rule}.\n{kind}{error}") from error


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


@_rule("a captioner has encode, start, step and a head")
def _check_interface(model: Any) -> None:
    for name in "encode", "start", "step":
        _require(callable(getattr(model, name, None)), f"there is no method {name}")
    head = getattr(model, "head", None)
    _require(isinstance(head, nn.Linear), f"head is a {type(head).__name__}, not an nn.Linear")


class _Run(NamedTuple):
    memory: Any
    states: list[Any]  # after each step
    hidden: Tensor  # [B, G, T, D]


class _Probe:
    """A model's run along random captions, checked as it goes, and variations that must agree."""

    def __init__(
        self, model: Captioner, inputs: Any, rules: Constraints, tolerance: float | None
    ) -> None:
        self.model, self.inputs, self.rules = model, inputs, rules
        memory = self._checked_memory()
        images, self.device = len(leading_tensor(memory)), leading_tensor(memory).device
        if images < 2:
            raise ValueError(f"pass at least 2 images, to see that they stay apart; got {images}")
        groups = 4 if images == 3 else 3  # unlike B, so that swapped axes show
        self.images, self.groups = (torch.arange(n, device=self.device) for n in (images, groups))
        words = torch.tensor(sorted({*range(model.head.out_features)} - {*self.ids.values()}))
        generator = torch.Generator().manual_seed(0)
        drawn = torch.randint(len(words), (images, groups, _STEPS), generator=generator)
        self.captions = words[drawn].to(self.device)
        self.tokens = self.captions.roll(1, -1)
        self.tokens[..., 0] = rules.bos
        self.reference = self._checked_run(memory)
        self.tolerance = self._rounding() if tolerance is None else tolerance

    @property
    def ids(self) -> dict[str, Any]:
        return {"bos": self.rules.bos, "eos": self.rules.eos, "pad": self.rules.pad}

    def _checked_memory(self) -> Any:
        with _rule("encode runs on the inputs"):
            memory = self.model.encode(_copy(self.inputs))
        _check_visible("memory", memory)
        with _rule("each tensor of the memory is [B, ...]"):
            _require_axes("memory", memory, _count_images(self.inputs, memory))
        return memory

    def _checked_run(self, memory: Any) -> _Run:
        with _rule("start runs on the memory"):
            state = self.model.start(memory, len(self.groups))
        _check_state(state, state, *self.tokens.shape[:2])
        return _steps(self._checked_step, self.tokens, state, memory)

    def _checked_step(self, tokens: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
        arguments = {"tokens": tokens, "state": state, "memory": memory}
        before = _named(**_copy(arguments))
        with _rule("step returns the hidden vectors and the next state"):
            result = self.model.step(tokens, state, memory)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            _require(is_pair, f"it returned a {type(result).__name__}, not a pair")
        with _rule("step changes nothing in place"):
            after = _named(**arguments)
            for name in before | after:
                _require(_identical(before.get(name), after.get(name)), f"{name} changed")
        hidden, next_state = result
        with _rule("hidden is [B, G, head.in_features] and finite"):
            check_shape("hidden", hidden, *tokens.shape, self.model.head.in_features)
            _require(hidden.isfinite().all(), "hidden holds NaN or infinity")
        _check_state(next_state, state, *tokens.shape)
        return hidden, next_state

    @_rule("the head takes the hidden vectors")
    def _rounding(self) -> float:
        seen = tensors_of((self.reference, self.model.head(self.reference.hidden)))
        # Outside the CPU, float32 products may run in TF32, which has float16's precision.
        finest = torch.float32 if self.device.type == "cpu" else torch.float16
        dtypes = {finest, *(tensor.dtype for tensor in seen if tensor.is_floating_point())}
        return max(torch.finfo(dtype).eps for dtype in dtypes) ** 0.5

    @_rule("eval mode is deterministic: no dropout, and no counter on the module")
    def check_determinism(self) -> None:
        self._require_same(self._run(self._encode(), self.tokens), self.reference, "a second run")

    @_rule("nothing is kept on the module between calls")
    def check_interleaving(self) -> None:
        mine = self._encode()
        state = self.model.start(mine, len(self.groups))
        theirs = self._encode(self.images.roll(1))
        their_state = self.model.start(theirs, len(self.groups))

        def interrupted(tokens: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
            nonlocal their_state
            _, their_state = self.model.step(tokens.roll(1, 1), their_state, theirs)
            return self.model.step(tokens, state, memory)

        run = _steps(interrupted, self.tokens, state, mine)
        self._require_same(run, self.reference, "decoding a second batch at the same time")

    @_rule("images don't affect each other")
    def check_images_are_apart(self) -> None:
        for change, rows in _variations(self.images):
            expected = select(self.reference, rows)
            for memory in self._encode(rows), expected.memory:
                self._require_same(
                    self._run(memory, self.tokens[rows]), expected, f"{change} images"
                )

    @_rule("the captions of an image don't affect each other")
    def check_captions_are_apart(self) -> None:
        for change, columns in _variations(self.groups):
            tokens, expected = self._keeping(self.images, columns)
            self._require_same(self._run(expected.memory, tokens), expected, f"{change} captions")

    @_rule("rows can be reordered, repeated and dropped between steps")
    def check_reordering(self) -> None:
        rows = self.images[1:].flip(0)
        # As in beam search, each image goes on with copies of a caption of its own choice.
        parents = (rows[:, None] % len(self.groups)).repeat(1, 2)
        tokens, (memory, states, hidden) = self._keeping(rows, parents)
        run = _steps(self.model.step, tokens[..., 2:], states[1], memory)
        expected = _Run(memory, states[2:], hidden[:, :, 2:])
        self._require_same(run, expected, "going on with some of the rows")

    def check_dependence(self) -> None:
        memory, _, hidden = self.reference
        with _rule("the output depends on the tokens"):
            run = self._run(memory, torch.full_like(self.tokens, self.rules.bos))
            _require(not run.hidden.equal(hidden), "hidden is the same after other tokens")
        with _rule("the output depends on the image"):
            run = self._run(select(memory, self.images.roll(1)), self.tokens)
            complaint = "hidden is the same for other images (are those passed all alike?)"
            _require(not run.hidden.equal(hidden), complaint)

    @_rule("unroll agrees with stepping")
    def check_unroll(self) -> None:
        hidden = self.model.unroll(self.tokens, self.reference.memory)  # type: ignore[attr-defined]
        self._require_same(self.reference._replace(hidden=hidden), self.reference, "unroll")

    @_rule("padding never changes a result")
    def check_padding(self, padded: Any) -> None:
        run = self._run(self.model.encode(_copy(padded)), self.tokens)
        self._require_same(run, self.reference, "more padding")

    @_rule("gradients reach the parameters and are finite")
    def check_gradients(self, parts: dict[str, nn.Module | nn.Parameter]) -> None:
        parameters = _trainable(parts)
        # cuDNN's recurrent layers refuse to go backward in eval mode.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            logits = self._logits(self.captions)
            loss = target_log_probs(logits, self.captions).mean()
            gradients: Any = [None] * len(parameters)
            if parameters and loss.requires_grad:
                gradients = torch.autograd.grad(loss, [*parameters.values()], allow_unused=True)
        for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True):
            if gradient is None:
                complaint = f"{name} affects the output but gets no gradient; is it detached?"
                _require(not self._affects_output(parameter), complaint)
            else:
                _require(gradient.to_dense().isfinite().all(), f"{name} gets NaN or infinity")

    def check_decoding(self) -> None:
        options = {**self.ids, "unk": self.rules.unk, "max_length": _STEPS}
        for decode, *groups in (greedy,), (sample, 2), (beam_search, 2):
            with _rule(f"{decode.__name__} runs and agrees with teacher forcing"):
                decoded = decode(self.model, _copy(self.inputs), *groups, **options)
                logits = self._logits(decoded.tokens).float()
                scale = logits.nan_to_num(neginf=0).abs().max().clamp_min(1)
                if decode is sample:
                    self.rules.apply_(logits, decoded.tokens[..., :0])
                expected = target_log_probs(logits, decoded.tokens).where(decoded.mask, 0)
                gap = (decoded.log_probs - expected).abs().max()
                _require(gap <= self.tolerance * scale, f"log_probs differ by up to {gap:.3g}")

    def _encode(self, rows: Tensor | None = None) -> Any:
        """The memory of these images, from them alone if the inputs can be taken apart."""
        if rows is not None and _has_rows(self.inputs, len(self.images)):
            return self.model.encode(map_tensors(lambda x: x[rows.to(x.device)], self.inputs))
        memory = self.model.encode(_copy(self.inputs))
        return memory if rows is None else select(memory, rows)

    def _run(self, memory: Any, tokens: Tensor) -> _Run:
        return _steps(self.model.step, tokens, self.model.start(memory, tokens.shape[1]), memory)

    def _keeping(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, _Run]:
        """The tokens and the reference run of some images, and of some captions of each."""
        memory, states, hidden = self.reference
        tokens, states, hidden = select((self.tokens, states, hidden), rows[:, None], columns)
        return tokens, _Run(select(memory, rows), states, hidden)

    def _logits(self, captions: Tensor) -> Tensor:
        return self.model.head(teacher_force(self.model, _copy(self.inputs), captions, **self.ids))

    def _affects_output(self, parameter: nn.Parameter) -> bool:
        """Tells a detached parameter from an unused one, such as a second head's."""
        before, weights = self._logits(self.captions), parameter.data
        parameter.data = weights + torch.rand_like(weights)
        try:
            return not self._logits(self.captions).equal(before)
        finally:
            parameter.data = weights

    def _require_same(self, actual: _Run, expected: _Run, change: str) -> None:
        """Only the hidden vectors must agree. The rest is searched for where they parted."""
        check_shape(f"after {change}, hidden", actual.hidden, *expected.hidden.shape)
        if self._differ(actual.hidden, expected.hidden):
            ours, theirs = _named(**actual._asdict()), _named(**expected._asdict())
            first = next(name for name in ours if self._differ(ours[name], theirs.get(name)))
            gap = (actual.hidden - expected.hidden).abs().max()
            raise AssertionError(f"{change} moved hidden by {gap:.3g}; first to differ: {first}")

    def _differ(self, actual: Any, expected: Any) -> bool:
        if not isinstance(actual, Tensor) or getattr(expected, "shape", None) != actual.shape:
            return False
        actual, expected = actual.float(), expected.float()
        scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
        return not actual.allclose(expected, 0, self.tolerance * scale, equal_nan=True)


def _steps(step: Step, tokens: Tensor, state: Any, memory: Any) -> _Run:
    """A plain loop, without the shortcuts of teacher forcing, which rely on the rules."""
    states, outputs = [], []
    for column in tokens.unbind(-1):
        hidden, state = step(column, state, memory)
        outputs.append(hidden)
        states.append(state)
    return _Run(memory, states, torch.stack(outputs, 2))


def _variations(index: Tensor) -> list[tuple[str, Tensor]]:
    return [("reordering the", index.roll(1)), ("keeping one of the", index[-1:])]


def _check_state(state: Any, previous: Any, images: int, groups: int) -> None:
    _check_visible("state", state)
    with _rule("each tensor of the state is [B, G, ...]"):
        _require_axes("state", state, images, groups)
    with _rule("the state keeps its structure, though its tensors may grow"):
        changed = _named(state=state).keys() ^ _named(state=previous).keys()
        _require(not changed, f"a step added or removed {', '.join(sorted(changed))}")


@_rule("tensors are held in tuples, lists and dictionaries, where the library can reorder them")
def _check_visible(root: str, tree: Any) -> None:
    for name, leaf in _named(**{root: tree}).items():
        hides = not isinstance(leaf, Tensor) and _holds_tensor(leaf, set())
        _require(not hides, f"{name} is a {type(leaf).__name__} with a tensor inside")


def _holds_tensor(thing: Any, seen: set[int]) -> bool:
    # Layers and functions hold weights, which have no rows to reorder.
    if id(thing) in seen or callable(thing) or isinstance(thing, ModuleType | nn.Parameter):
        return False
    seen.add(id(thing))
    return isinstance(thing, Tensor) or any(_holds_tensor(x, seen) for x in gc.get_referents(thing))


def _require_axes(root: str, tree: Any, *axes: int) -> None:
    for name, leaf in _named(**{root: tree}).items():
        if isinstance(leaf, Tensor):
            complaint = f"{name} has shape {[*leaf.shape]}, which should begin with {[*axes]}"
            _require(leaf.shape[: len(axes)] == axes, complaint)


def _count_images(inputs: Any, memory: Any) -> int:
    """Inputs may take any form, so the memory's word is taken unless they contradict it."""
    sizes = [len(tensor) for tensor in tensors_of(inputs) if tensor.ndim]
    claimed = (*leading_tensor(memory).shape, 1)[0]
    is_listed = isinstance(inputs, list | tuple) and len(inputs) == claimed
    return claimed if is_listed or claimed in sizes or not sizes else sizes[0]


def _has_rows(inputs: Any, images: int) -> bool:
    leaves = [leaf for leaf in pytree.tree_leaves(inputs) if leaf is not None]
    return all(isinstance(leaf, Tensor) and leaf.shape[:1] == (images,) for leaf in leaves)


def _named(**trees: Any) -> dict[str, Any]:
    """Each leaf under the expression that reaches it, such as ``state['keys'][0]``."""
    return {
        root + pytree.keystr(path): leaf
        for root, tree in trees.items()
        for path, leaf in pytree.tree_leaves_with_path(tree)
    }


def _copy(tree: Any) -> Any:
    return map_tensors(Tensor.clone, tree)


def _identical(one: Any, other: Any) -> bool:
    if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
        return one is other
    return one.shape == other.shape and bool(((one == other) | (one != one)).all())


def _parts(model: Any) -> dict[str, nn.Module | nn.Parameter]:
    """The model if it is a module, or else the modules and parameters among its attributes."""
    if isinstance(model, nn.Module):
        return {"model": model}
    public = (name for name in dir(model) if not name.startswith("__"))
    leaves = _named(**{f"model.{name}": getattr(model, name, None) for name in public})
    return {name: x for name, x in leaves.items() if isinstance(x, nn.Module | nn.Parameter)}


def _trainable(parts: dict[str, nn.Module | nn.Parameter]) -> dict[str, nn.Parameter]:
    named: dict[str, nn.Parameter] = {}
    for name, part in parts.items():
        named.update(part.named_parameters(name) if isinstance(part, nn.Module) else [(name, part)])
    return {name: parameter for name, parameter in named.items() if parameter.requires_grad}


@contextmanager
def _in_eval_mode(parts: dict[str, nn.Module | nn.Parameter]) -> Iterator[None]:
    roots = [part for part in parts.values() if isinstance(part, nn.Module)]
    modes = [(module, module.training) for root in roots for module in root.modules()]
    try:
        for root in roots:
            root.eval()
        yield
    finally:
        for module, training in modes:  # parents first, so that each child has the last word
            module.train(training)
