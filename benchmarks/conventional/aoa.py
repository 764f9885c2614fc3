"""The AoA blocks, AoANet and its scene-graph variant."""

import torch
import torch.nn.functional as F

from benchmarks.conventional.layers import attention, drop, linear, lstm_cell, mean


def aoa(block, query, attended):
    return F.glu(linear(block.linear, drop(block.dropout, torch.cat([query, attended], -1))))


def aoa_attention(block, query, keys_values, mask):
    projected = linear(block.query, block.query_norm(query))
    dropout = block.dropout * block.training
    attended = attention(projected, *keys_values.chunk(2, -1), mask, block.heads, dropout)
    return aoa(block.aoa, query, attended)


def refine(block, x, mask):
    for layer, norm in zip(block.attentions, block.norms, strict=True):
        source = norm(x) if block.norm_first else x
        update = aoa_attention(layer, source, linear(layer.key_value, source), mask)
        x = x + drop(block.dropout, update)
        x = x if block.norm_first else norm(x)
    return block.last_norm(x)


def encode_triplets(block, triplets):
    is_word = triplets[..., None] != 0
    labels = (block.embedding(triplets) * is_word).sum(3) / is_word.sum(3)
    vectors = labels.flatten(2) if block.ordered else labels.mean(2)
    return refine(block.refiner, drop(block.dropout, linear(block.projection, vectors)), None)


def decoder_memory(block, sets, masks):
    summary = torch.cat([mean(*pair) for pair in zip(sets, masks, strict=True)], -1)
    keys = [linear(layer.key_value, x) for layer, x in zip(block.attentions, sets, strict=True)]
    return [summary, *keys, *masks]


def decoder_start(block, memory):
    zeros = torch.zeros(len(memory[0]), block.dim, device=memory[0].device)
    return [zeros, zeros, torch.zeros_like(memory[0])]


def decoder_step(block, words, state, memory):
    summary, *rest = memory
    word = drop(block.dropout, F.embedding(words, block.embedding.weight).relu())
    visual = summary + drop(block.dropout, state[2])
    hidden, cell = lstm_cell(block.lstm, torch.cat([word, visual], -1), state[:2])
    contexts = [
        aoa_attention(layer, hidden[:, None], keys_values, mask)[:, 0]
        for layer, keys_values, mask in zip(
            block.attentions, rest, rest[len(block.attentions) :], strict=False
        )
    ]
    context = torch.cat(contexts, -1)
    return drop(block.dropout, context), [hidden, cell, context]


class AoAModel:
    def __init__(self, model):
        self.model = model

    def encode(self, inputs):
        encoder = self.model.regions
        regions = drop(encoder.dropout, linear(encoder.projection, inputs.features).relu())
        sets, masks = [refine(encoder.refiner, regions, inputs.mask)], [inputs.mask]
        if inputs.triplets is not None:
            sets.append(encode_triplets(self.model.triplets, inputs.triplets))
            masks.append(None)
        return decoder_memory(self.model.decoder, sets, masks)

    def start(self, memory):
        return decoder_start(self.model.decoder, memory)

    def step(self, words, state, memory):
        hidden, state = decoder_step(self.model.decoder, words, state, memory)
        return linear(self.model.head, hidden), state
