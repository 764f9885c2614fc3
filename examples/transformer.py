"""A Transformer decoder whose state is its key/value cache, which beam search reorders."""

import torch
import torch.nn.functional as F
from torch import nn

from capblocks import AoAAttention
from capblocks.models import Inputs
from capblocks.ops import merge_heads, split_heads, zero_padding


class Layer(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))
        self.query, self.key_value = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim)
        self.output, self.look = nn.Linear(dim, dim), AoAAttention(dim, heads)
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def forward(self, x, cache, regions):  # x [B, G, T, dim]: one new word, or a whole caption
        cache = torch.cat([cache, self.key_value(x)], 2)
        q, k, v = (split_heads(part, self.heads) for part in (self.query(x), *cache.chunk(2, -1)))
        said = F.scaled_dot_product_attention(q, k, v, is_causal=x.shape[2] > 1)
        x = self.norms[0](x + self.output(merge_heads(said)))
        seen = self.look.attend(x.flatten(1, 2), regions).output  # G·T queries an image
        x = self.norms[1](x + seen.view_as(x))
        return self.norms[2](x + self.mlp(x)), cache


class Transformer(nn.Module):
    def __init__(self, vocab_size, feature_dim, dim=512, heads=8, layers=3, positions=256):
        super().__init__()
        self.project, self.head = nn.Linear(feature_dim, dim), nn.Linear(dim, vocab_size)
        self.embed, self.position = nn.Embedding(vocab_size, dim), nn.Embedding(positions, dim)
        self.layers = nn.ModuleList(Layer(dim, heads) for _ in range(layers))

    def encode(self, inputs):
        images = Inputs.of(inputs)
        regions = self.project(zero_padding(images.features, images.mask))
        return [layer.look.prepare(regions, images.mask) for layer in self.layers]

    def start(self, memory, groups):  # each layer's cache is [B, G, words so far, 2·dim]
        return [m.keys.new_empty(len(m.keys), groups, 0, 2 * self.head.in_features) for m in memory]

    def step(self, tokens, state, memory):
        hidden, state = self.extend(tokens[..., None], state, memory)
        return hidden.squeeze(2), state

    def unroll(self, tokens, memory):  # optional: teacher forcing in one pass
        return self.extend(tokens, self.start(memory, tokens.shape[1]), memory)[0]

    def extend(self, tokens, state, memory):
        x = self.embed(tokens) + self.position.weight.narrow(0, state[0].shape[2], tokens.shape[2])
        caches = list(state)
        for i, layer in enumerate(self.layers):
            x, caches[i] = layer(x, state[i], memory[i])
        return x, caches
