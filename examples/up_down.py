"""Up-Down (Anderson et al., 2018): one LSTM decides where to look, and a second what to say."""

import torch
from torch import nn

from capblocks import beam_search
from capblocks.models import Inputs
from capblocks.ops import masked_mean, masked_softmax, per_caption, zero_padding


class UpDown(nn.Module):
    def __init__(self, vocab_size, feature_dim, dim=512):
        super().__init__()
        self.project = nn.Sequential(nn.Linear(feature_dim, dim), nn.ReLU())
        self.embed = nn.Embedding(vocab_size, dim)
        self.attention_lstm = nn.LSTMCell(3 * dim, dim)
        self.key = nn.Linear(dim, dim)
        self.query = nn.Linear(dim, dim, bias=False)
        self.score = nn.Linear(dim, 1, bias=False)
        self.language_lstm = nn.LSTMCell(2 * dim, dim)
        self.head = nn.Linear(dim, vocab_size)

    def encode(self, inputs):
        images = Inputs.of(inputs)
        regions = self.project(zero_padding(images.features, images.mask))
        return {
            "regions": regions,  # [B, N, dim]
            "keys": self.key(regions)[:, None],  # [B, 1, N, dim], shared by an image's G captions
            "mean": masked_mean(regions, images.mask)[:, None],
            "mask": None if images.mask is None else images.mask[:, None],
        }

    def start(self, memory, groups):
        zeros = torch.zeros_like(memory["mean"]).repeat(1, groups, 1)  # [B, G, dim]
        return (zeros, zeros), (zeros, zeros)

    def step(self, tokens, state, memory):
        looking, saying = state  # each LSTM's output and cell
        word = self.embed(tokens)
        cue = torch.cat([saying[0], memory["mean"].expand_as(word), word], -1)
        looking = per_caption(self.attention_lstm, cue, looking)

        joint = memory["keys"] + self.query(looking[0])[:, :, None]
        weights = masked_softmax(self.score(joint.tanh()).squeeze(-1), memory["mask"])  # [B, G, N]
        seen = weights @ memory["regions"]

        saying = per_caption(self.language_lstm, torch.cat([seen, looking[0]], -1), saying)
        return saying[0], (looking, saying)


if __name__ == "__main__":
    model = UpDown(vocab_size=100, feature_dim=32, dim=64).eval()
    print(beam_search(model, torch.randn(2, 36, 32), beams=3, max_length=8).tokens)
