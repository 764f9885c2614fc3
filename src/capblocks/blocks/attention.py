"""What the attention blocks have in common."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor, nn

Memory = TypeVar("Memory")


class Attended(NamedTuple):
    """An attention's result, with its weights if they were asked for."""

    output: Tensor
    weights: Any
    """A tensor or ``None``. From :func:`teacher_force`, a dictionary of tensors."""


class Attention(nn.Module, ABC, Generic[Memory]):
    """Attention of G queries an image over that image's features.

    In a decoder, call :meth:`prepare` once per image and :meth:`attend` at each step.
    """

    @abstractmethod
    def prepare(self, features: Tensor, mask: Tensor | None = None) -> Memory:
        """The work that depends on the image alone."""

    @abstractmethod
    def attend(self, query: Tensor, memory: Memory, *, return_weights: bool = False) -> Attended:
        """The work that depends on the query."""

    def forward(
        self,
        query: Tensor,
        features: Tensor,
        mask: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Tensor | Attended:
        attended = self.attend(query, self.prepare(features, mask), return_weights=return_weights)
        return attended if return_weights else attended.output
