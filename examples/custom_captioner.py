"""A captioner of your own: three methods and a head, and the library supplies the rest."""

import torch
from torch import nn

from capblocks import AoABlock, beam_search
from capblocks.models import Inputs
from capblocks.ops import per_caption
from capblocks.testing import check_captioner


class AttentiveGRU(nn.Module):
    def __init__(self, vocab_size: int, feature_dim: int, dim: int = 64) -> None:
        super().__init__()
        self.project = nn.Linear(feature_dim, dim)
        self.embed = nn.Embedding(vocab_size, dim)
        self.gru = nn.GRUCell(dim, dim)
        self.aoa = AoABlock(dim)
        self.head = nn.Linear(dim, vocab_size)

    def encode(self, inputs: Inputs | torch.Tensor) -> torch.Tensor:
        return self.project(Inputs.of(inputs).features)  # [B, N, dim], once an image

    def start(self, memory: torch.Tensor, groups: int) -> torch.Tensor:
        return memory.mean(1, keepdim=True).repeat(1, groups, 1)  # [B, G, dim]

    def step(
        self, tokens: torch.Tensor, state: torch.Tensor, memory: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        state = per_caption(self.gru, self.embed(tokens), state)
        # An image's G captions are the queries, so its regions are never copied.
        attended = nn.functional.scaled_dot_product_attention(state, memory, memory)
        return self.aoa(state, attended), state


if __name__ == "__main__":
    model, features = AttentiveGRU(vocab_size=100, feature_dim=32).eval(), torch.randn(2, 36, 32)
    check_captioner(model, features)
    print(beam_search(model, features, beams=3, max_length=8).tokens)
