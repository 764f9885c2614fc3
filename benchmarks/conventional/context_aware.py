"""The second paper's equations as printed, with what doesn't depend on the word computed once."""

import torch
import torch.nn.functional as F

from benchmarks.conventional.layers import attention, drop, linear, mean, softmax


def relation_pairs(block, features):
    """Eq. 9, and the products that Eq. 12 sums."""
    left, right, subjects, objects = linear(block.regions, features).relu().chunk(4, -1)
    pairs = linear(block.pair, left[:, :, None] * right[:, None])
    return pairs, subjects[:, :, None] * objects[:, None]


def relation_attention(block, query, pairs, products, mask):
    """Eq. 10, 8 and 12."""
    scores = linear(block.score, torch.tanh(pairs + linear(block.query, query)[:, None, None]))
    weights = softmax(scores.mT, mask).mT
    pooled = (weights[..., None] * products.unflatten(-1, (block.heads, -1))).sum(2).flatten(2)
    return linear(block.output, drop(block.dropout, pooled))


def region_attention(block, query, regions, mask):
    """Eq. 13 to 16."""
    keys, values = regions.chunk(2, -1)
    probe, gate = linear(block.query, query).relu()[:, None].chunk(2, -1)
    weights = softmax(linear(block.score, linear(block.joint, keys * probe).relu()).mT, mask).mT
    products = (values * gate).unflatten(-1, (block.heads, -1))
    return linear(block.output, (weights[..., None] * products).sum(1).flatten(1))


def co_attention(block, query, candidates, mask):
    attended = attention(*linear(block.query_key_value, candidates).chunk(3, -1), mask, block.heads)
    candidates = block.norm(candidates + linear(block.output, attended))
    return candidates * linear(block.gate, query)[:, None]


def sigsoftmax(logits, mask=None):
    """Eq. 20, in the form that doesn't overflow."""
    return softmax(logits + F.logsigmoid(logits), mask)


def adapt(block, query, candidates, mask):
    """Eq. 19 to 21."""
    joint = linear(block.candidate, candidates) + linear(block.query, query)[:, None]
    weights = sigsoftmax(linear(block.score, joint.tanh())[..., 0], mask)
    return (weights[..., None] * candidates).sum(1)


def gru_weight(block):
    return torch.cat([block.image_gates.weight, block.gru.weight_ih], 1)


def gru_gelu_step(block, weight, words, state, summary, attend):
    """Eq. 1 and 3."""
    word, gru = drop(block.dropout, F.embedding(words, block.embedding.weight)), block.gru
    joined = torch.cat([summary, word, state[1]], -1)
    query = torch.gru_cell(joined, state[0], weight, gru.weight_hh, gru.bias_ih, gru.bias_hh)
    output = F.gelu(linear(block.fusion, torch.cat([attend(query), query, state[1]], -1)))
    return drop(block.dropout, output), [query, output]


def gru_gelu_start(block, summary):
    return [torch.zeros(len(summary), block.dim, device=summary.device)] * 2


class ContextAwareModel:
    def __init__(self, model):
        self.model = model

    def encode(self, inputs):
        model, (features, mask, _) = self.model, inputs
        self.gru_weight = gru_weight(model.decoder)
        regions = linear(model.regions.regions, features).relu()
        return [mean(features, mask), regions, *relation_pairs(model.relations, features), mask]

    def start(self, memory):
        return gru_gelu_start(self.model.decoder, memory[0])

    def step(self, words, state, memory):
        model, (summary, regions, pairs, products, mask) = self.model, memory

        def attend(query):
            region = region_attention(model.regions, query, regions, mask)
            relations = relation_attention(model.relations, query, pairs, products, mask)
            candidates = torch.cat([linear(model.region_candidate, region)[:, None], relations], 1)
            real = None if mask is None else F.pad(mask, (1, 0), value=True)
            candidates = co_attention(model.co_attention, query, candidates, real)
            return adapt(model.adapter, query, candidates, real)

        hidden, state = gru_gelu_step(model.decoder, self.gru_weight, words, state, summary, attend)
        return linear(model.head, hidden), state
