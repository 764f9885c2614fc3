"""Random inputs for any block or model."""

from dataclasses import dataclass

import torch
from hypothesis import strategies as st

from capblocks.tokens import EOS, PAD


@dataclass(frozen=True)
class Batch:
    """The sizes and masks of a batch. Its methods give the same numbers at every call."""

    real: tuple = ((True, True, True, True), (False, True, False, True), (True, True, True, False))
    """Which regions of each image are real."""
    lengths: tuple = ((3, 1), (2, 0), (1, 2))
    """How many tokens each caption has."""
    steps: int = 3
    heads: int = 2
    dim: int = 8
    feature_dim: int = 6
    query_dim: int = 5
    vocab: int = 9
    masked: bool = True
    """False passes no mask, for a batch whose regions are all real."""
    filler: float = 0.5
    """What padded regions hold."""
    spare: int = 0
    """How many more padded regions follow."""
    seed: int = 0

    @property
    def shape(self):
        return len(self.lengths), len(self.lengths[0])

    def mask(self):
        return self._with_spare(self._real(), 1) if self.masked else None

    def query(self, width):
        return self._normal(1, *self.shape, width)

    def summary(self, width):
        return self._normal(2, len(self.real), width)

    def features(self, width):
        features = self._normal(3, len(self.real), len(self.real[0]), width)
        features[~self._real()] = self.filler
        return self._with_spare(features, 1, self.filler)

    def candidates(self, width):
        own = self._normal(4, *self.shape, len(self.real[0]), width)
        return self.features(width)[:, None] + self._with_spare(own, 2)

    def tokens(self):
        shape = (*self.shape, self.steps)
        return torch.randint(EOS + 1, self.vocab, shape, generator=self._generator(5))

    def captions(self):
        """Words, EOS and PAD. One that fills every step was cut off, and has no EOS."""
        lengths, position = torch.tensor(self.lengths)[..., None], torch.arange(self.steps)
        ends = (position == lengths - 1) & (lengths < self.steps)
        return self.tokens().masked_fill(ends, EOS).masked_fill(position >= lengths, PAD)

    def triplets(self):
        """Labels of one or two words. The real triplets lie as the real regions do, reversed."""
        real = self._real().flip(1)
        words = torch.randint(1, self.vocab, (*real.shape, 3, 2), generator=self._generator(6))
        words[..., 1] *= words[..., 1] % 2
        return self._with_spare(words * real[..., None, None], 1)

    def _real(self):
        return torch.tensor(self.real, dtype=torch.bool)

    def _generator(self, stream):
        return torch.Generator().manual_seed(10 * self.seed + stream)

    def _normal(self, stream, *shape):
        return torch.randn(shape, dtype=torch.float64, generator=self._generator(stream))

    def _with_spare(self, tensor, axis, value=0):
        shape = (*tensor.shape[:axis], self.spare, *tensor.shape[axis + 1 :])
        return torch.cat([tensor, tensor.new_full(shape, value)], axis)


def tables(entries, rows, columns):
    return st.tuples(*[st.tuples(*[entries] * columns)] * rows)


@st.composite
def batches(draw):
    images, groups, heads, steps = (draw(st.integers(1, 3)) for _ in range(4))
    masked = draw(st.sampled_from([True, True, False]))
    is_real = st.sampled_from([True, True, False] if masked else [True])
    return Batch(
        real=draw(tables(is_real, images, draw(st.integers(1, 4)))),
        lengths=draw(tables(st.sampled_from(range(steps, -1, -1)), images, groups)),
        steps=steps,
        heads=heads,
        dim=heads * draw(st.integers(3, 5)),
        feature_dim=draw(st.integers(1, 7)),
        query_dim=draw(st.integers(1, 7)),
        masked=masked,
        seed=draw(st.integers(0, 99)),
    )
