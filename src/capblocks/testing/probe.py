"""The rules on what a captioner computes, checked by running it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from capblocks.decoding.beam import beam_search
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.protocol import Captioner, leading_tensor
from capblocks.decoding.stepwise import greedy, sample
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.ops.log_probs import target_log_probs
from capblocks.ops.scan import Step
from capblocks.ops.shapes import check_shape
from capblocks.ops.trees import map_tensors, select, tensors_of
from capblocks.testing.leaves import (
    cloned,
    count_images,
    has_rows,
    identical,
    named_leaves,
    trainable_of,
)
from capblocks.testing.rules import check_state, check_visible, require, require_axes, rule

STEPS = 4


class _Run(NamedTuple):
    memory: Any
    states: list[Any]  # after each step
    hidden: Tensor  # [B, G, T, D]


class Probe:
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
        drawn = torch.randint(len(words), (images, groups, STEPS), generator=generator)
        self.captions = words[drawn].to(self.device)
        self.tokens = self.captions.roll(1, -1)
        self.tokens[..., 0] = rules.bos
        self.reference = self._checked_run(memory)
        self.tolerance = self._rounding() if tolerance is None else tolerance

    @property
    def ids(self) -> dict[str, Any]:
        return {"bos": self.rules.bos, "eos": self.rules.eos, "pad": self.rules.pad}

    def _checked_memory(self) -> Any:
        with rule("encode runs on the inputs"):
            memory = self.model.encode(cloned(self.inputs))
        check_visible("memory", memory)
        with rule("each tensor of the memory is [B, ...]"):
            require_axes("memory", memory, count_images(self.inputs, memory))
        return memory

    def _checked_run(self, memory: Any) -> _Run:
        with rule("start runs on the memory"):
            state = self.model.start(memory, len(self.groups))
        check_state(state, state, *self.tokens.shape[:2])
        return _steps(self._checked_step, self.tokens, state, memory)

    def _checked_step(self, tokens: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
        arguments = {"tokens": tokens, "state": state, "memory": memory}
        before = named_leaves(**cloned(arguments))
        with rule("step returns the hidden vectors and the next state"):
            result = self.model.step(tokens, state, memory)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            require(is_pair, f"it returned a {type(result).__name__}, not a pair")
        with rule("step changes nothing in place"):
            after = named_leaves(**arguments)
            for name in before | after:
                require(identical(before.get(name), after.get(name)), f"{name} changed")
        hidden, next_state = result
        with rule("hidden is [B, G, head.in_features] and finite"):
            check_shape("hidden", hidden, *tokens.shape, self.model.head.in_features)
            require(hidden.isfinite().all(), "hidden holds NaN or infinity")
        check_state(next_state, state, *tokens.shape)
        return hidden, next_state

    @rule("the head takes the hidden vectors")
    def _rounding(self) -> float:
        seen = tensors_of((self.reference, self.model.head(self.reference.hidden)))
        # Outside the CPU, float32 products may run in TF32, which has float16's precision.
        finest = torch.float32 if self.device.type == "cpu" else torch.float16
        dtypes = {finest, *(tensor.dtype for tensor in seen if tensor.is_floating_point())}
        return max(torch.finfo(dtype).eps for dtype in dtypes) ** 0.5

    @rule("eval mode is deterministic: no dropout, and no counter on the module")
    def check_determinism(self) -> None:
        self._require_same(self._run(self._encode(), self.tokens), self.reference, "a second run")

    @rule("nothing is kept on the module between calls")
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

    @rule("images don't affect each other")
    def check_images_are_apart(self) -> None:
        for change, rows in _variations(self.images):
            expected = select(self.reference, rows)
            for memory in self._encode(rows), expected.memory:
                self._require_same(
                    self._run(memory, self.tokens[rows]), expected, f"{change} images"
                )

    @rule("the captions of an image don't affect each other")
    def check_captions_are_apart(self) -> None:
        for change, columns in _variations(self.groups):
            tokens, expected = self._keeping(self.images, columns)
            self._require_same(self._run(expected.memory, tokens), expected, f"{change} captions")

    @rule("rows can be reordered, repeated and dropped between steps")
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
        with rule("the output depends on the tokens"):
            run = self._run(memory, torch.full_like(self.tokens, self.rules.bos))
            require(not run.hidden.equal(hidden), "hidden is the same after other tokens")
        with rule("the output depends on the image"):
            run = self._run(select(memory, self.images.roll(1)), self.tokens)
            complaint = "hidden is the same for other images (are those passed all alike?)"
            require(not run.hidden.equal(hidden), complaint)

    @rule("unroll agrees with stepping")
    def check_unroll(self) -> None:
        hidden = self.model.unroll(self.tokens, self.reference.memory)  # type: ignore[attr-defined]
        self._require_same(self.reference._replace(hidden=hidden), self.reference, "unroll")

    @rule("padding never changes a result")
    def check_padding(self, padded: Any) -> None:
        run = self._run(self.model.encode(cloned(padded)), self.tokens)
        self._require_same(run, self.reference, "more padding")

    @rule("gradients reach the parameters and are finite")
    def check_gradients(self, parts: dict[str, nn.Module | nn.Parameter]) -> None:
        parameters = trainable_of(parts)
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
                require(not self._affects_output(parameter), complaint)
            else:
                require(gradient.to_dense().isfinite().all(), f"{name} gets NaN or infinity")

    def check_decoding(self) -> None:
        options = {**self.ids, "unk": self.rules.unk, "max_length": STEPS}
        ways: Any = (greedy,), (sample, 2), (beam_search, 2)
        for decode, *groups in ways:
            with rule(f"{decode.__name__} runs and agrees with teacher forcing"):
                decoded = decode(self.model, cloned(self.inputs), *groups, **options)
                logits = self._logits(decoded.tokens).float()
                scale = logits.nan_to_num(neginf=0).abs().max().clamp_min(1)
                if decode is sample:
                    self.rules.apply_(logits, decoded.tokens[..., :0])
                expected = target_log_probs(logits, decoded.tokens).where(decoded.mask, 0)
                gap = (decoded.log_probs - expected).abs().max()
                require(gap <= self.tolerance * scale, f"log_probs differ by up to {gap:.3g}")

    def _encode(self, rows: Tensor | None = None) -> Any:
        """The memory of these images, from them alone if the inputs can be taken apart."""
        if rows is not None and has_rows(self.inputs, len(self.images)):
            return self.model.encode(map_tensors(lambda x: x[rows.to(x.device)], self.inputs))
        memory = self.model.encode(cloned(self.inputs))
        return memory if rows is None else select(memory, rows)

    def _run(self, memory: Any, tokens: Tensor) -> _Run:
        return _steps(self.model.step, tokens, self.model.start(memory, tokens.shape[1]), memory)

    def _keeping(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, _Run]:
        """The tokens and the reference run of some images, and of some captions of each."""
        memory, states, hidden = self.reference
        tokens, states, hidden = select((self.tokens, states, hidden), rows[:, None], columns)
        return tokens, _Run(select(memory, rows), states, hidden)

    def _logits(self, captions: Tensor) -> Tensor:
        return self.model.head(teacher_force(self.model, cloned(self.inputs), captions, **self.ids))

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
            ours, theirs = named_leaves(**actual._asdict()), named_leaves(**expected._asdict())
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
