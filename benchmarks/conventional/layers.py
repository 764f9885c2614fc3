"""PyTorch's own operations on a module's parameters."""

import torch
import torch.nn.functional as F


def linear(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def drop(layer, x):
    return F.dropout(x, layer.p, layer.training)


def lstm_cell(cell, x, state):
    return torch.lstm_cell(x, state, cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)


def repeat(tensors, times):
    return [None if x is None else x.repeat_interleave(times, 0) for x in tensors]


def mean(features, mask):
    if mask is None:
        return features.mean(1)
    return (features * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def softmax(scores, mask):
    """Over the last axis, with a mask ``[B, N]``."""
    if mask is not None:
        scores = scores.masked_fill(~mask.view(len(mask), *[1] * (scores.ndim - 2), -1), -torch.inf)
    return scores.softmax(-1)


def attention(query, key, value, mask, heads, dropout=0.0):
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if q.is_cuda:
        real = None if mask is None else mask[:, None, None]
        attended = F.scaled_dot_product_attention(q, k, v, real, dropout)
    else:
        attended = F.dropout(softmax(q @ k.mT / q.shape[-1] ** 0.5, mask), dropout) @ v
    return attended.transpose(1, 2).flatten(2)
