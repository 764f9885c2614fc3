"""Each block's equations as printed, for one caption and the real regions of one image.

A function takes the block only for its parameters. Nothing here knows of masks or batches, and
nothing calls the library.
"""

import math

import torch
from torch import relu, sigmoid, stack, tanh


def rows(vectors, width):
    """A list of vectors as a matrix, also when the list is empty."""
    return stack(vectors) if vectors else torch.zeros(0, width, dtype=torch.float64)


def mean(vectors):
    return vectors.sum(0) / max(len(vectors), 1)


def affine(layer, x):
    return x @ layer.weight.T + (0 if layer.bias is None else layer.bias)


def softmax(z):
    return z.exp() / z.exp().sum(-1, keepdim=True)


def sigsoftmax(z):
    return z.exp() * sigmoid(z) / (z.exp() * sigmoid(z)).sum(-1, keepdim=True)


def gelu(x):
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def layer_norm(norm, x):
    centred = x - x.mean(-1, keepdim=True)
    deviation = (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
    return centred / deviation * norm.weight + norm.bias


def lstm(cell, x, h, c):
    i, f, g, o = (cell.weight_ih @ x + cell.bias_ih + cell.weight_hh @ h + cell.bias_hh).chunk(4)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def last_lstm_output(cell, sequence):
    h = c = cell.weight_hh.new_zeros(cell.hidden_size)
    for x in sequence:
        h, c = lstm(cell, x, h, c)
    return h


def dot_product_weights(heads, q, K):
    """``[heads, N]``."""
    parts = zip(q.chunk(heads), K.chunk(heads, -1), strict=True)
    return stack([softmax(K_h @ q_h / math.sqrt(len(q_h))) for q_h, K_h in parts])


def pooled(weights, V):
    """Each head's weights apply to its own slice of the channels."""
    return torch.cat([w @ V_h for w, V_h in zip(weights, V.chunk(len(weights), -1), strict=True)])


def aoa(block, q, v):
    halves = block.linear.weight.chunk(2)
    (W_iq, W_iv), (W_gq, W_gv) = (half.split([len(q), len(v)], 1) for half in halves)
    b_i, b_g = block.linear.bias.chunk(2)
    return sigmoid(W_gq @ q + W_gv @ v + b_g) * (W_iq @ q + W_iv @ v + b_i)


def aoa_weights(block, q, A, *, norm_query=False):
    W_k, b_k = block.key_value.weight[: block.dim], block.key_value.bias[: block.dim]
    q = layer_norm(block.query_norm, q) if norm_query else q
    return dot_product_weights(block.heads, affine(block.query, q), A @ W_k.T + b_k)


def aoa_attention(block, q, A, *, norm_query=False):
    if len(A) == 0:
        return torch.zeros_like(q)
    W_v, b_v = block.key_value.weight[block.dim :], block.key_value.bias[block.dim :]
    weights = aoa_weights(block, q, A, norm_query=norm_query)
    return aoa(block.aoa, q, pooled(weights, A @ W_v.T + b_v))


def aoa_multihead(block, q, K, V):
    """With ``add_zero_attn``."""
    zero = q.new_zeros(1, len(q))
    K, V = torch.cat([affine(block.key, K), zero]), torch.cat([affine(block.value, V), zero])
    weights = dot_product_weights(block.num_heads, affine(block.query, q), K)
    return aoa(block.aoa, q, pooled(weights, V))


def refiner(block, A, *, layers=1, causal=False, norm_first=False):
    def self_attention(attention, A):
        seen = [A[: i + 1] if causal else A for i in range(len(A))]
        return rows([aoa_attention(attention, a, seen[i]) for i, a in enumerate(A)], block.dim)

    for layer in range(layers):
        attention, norm = block.attentions[layer], block.norms[layer]
        if norm_first:
            A = A + self_attention(attention, layer_norm(norm, A))
        else:
            A = layer_norm(norm, A + self_attention(attention, A))
    return layer_norm(block.last_norm, A) if norm_first and layers else A


def triplet_encoder(block, triplets, *, ordered=False, aggregation="mean", layers=1):
    """The refined triplets and their summary."""
    vectors = []
    for triplet in triplets:
        s, p, o = (mean(block.embedding.weight[label[label != 0]]) for label in triplet)
        joined = torch.cat([s, p, o]) if ordered else (s + p + o) / 3
        vectors.append(affine(block.projection, joined))
    R = refiner(block.refiner, rows(vectors, block.refiner.dim), layers=layers)
    return R, mean(R) if aggregation == "mean" else last_lstm_output(block.lstm, R)


def aoa_decoder(block, words, sets, summary=None, *, as_printed=False):
    a = torch.cat([mean(A) for A in sets]) if summary is None else summary
    h = cell = a.new_zeros(block.dim)
    c, outputs = torch.zeros_like(a), []
    for word in words:
        x = block.embedding.weight[word]
        h, cell = lstm(block.lstm, torch.cat([x if as_printed else relu(x), a + c]), h, cell)
        paths = zip(block.attentions, sets, strict=True)
        c = torch.cat([aoa_attention(path, h, A, norm_query=not as_printed) for path, A in paths])
        outputs.append(c)
    return rows(outputs, len(a))


def unit(x):
    return x / x.square().sum().sqrt()


def image_embedding(block, V):
    embedded = unit(affine(block.image_projection, mean(V)))
    return embedded if len(V) else torch.zeros_like(embedded)


def caption_embedding(block, words):
    h = last_lstm_output(block.lstm, block.embedding.weight[words])
    return unit(affine(block.caption_projection, h)) if len(words) else h


def relation_weights(block, h, V):
    """Eq. 8-10: ``[heads, K, K]``."""
    W_U, W_V, _, _ = block.regions.weight.chunk(4)
    p = (relu(V @ W_U.T)[:, None] * relu(V @ W_V.T)[None]) @ block.pair.weight.T
    return stack([softmax(tanh(p + block.query.weight @ h) @ W_A) for W_A in block.score.weight])


def relation_attention(block, h, V):
    """Eq. 12."""
    _, _, W_U, W_V = block.regions.weight.chunk(4)
    alpha, W_P = relation_weights(block, h, V), block.output.weight
    C = [W_P @ pooled(alpha[:, i], relu(W_U @ V[i]) * relu(V @ W_V.T)) for i in range(len(V))]
    return rows(C, len(W_P))


def region_weights(block, h, V):
    """Eq. 13-15: ``[heads, K]``."""
    W_V, W_h = block.regions.weight.chunk(2)[0], block.query.weight.chunk(2)[0]
    o = (relu(V @ W_V.T) * relu(W_h @ h)) @ block.joint.weight.T
    return stack([softmax(relu(o) @ W_z) for W_z in block.score.weight])


def region_attention(block, h, V):
    """Eq. 16."""
    W_V, W_h = block.regions.weight.chunk(2)[1], block.query.weight.chunk(2)[1]
    beta = region_weights(block, h, V)
    return block.output.weight @ pooled(beta, relu(V @ W_V.T) * relu(W_h @ h))


def _co_attention_inputs(block, C):
    layer = block.query_key_value
    return [C @ W.T + b for W, b in zip(layer.weight.chunk(3), layer.bias.chunk(3), strict=True)]


def co_attention_weights(block, h, C):
    """``[heads, N, N]``."""
    Q, K, _ = _co_attention_inputs(block, C)
    return stack([dot_product_weights(block.heads, q, K) for q in Q], 1)


def co_attention(block, h, C, *, self_attention=True, hadamard=True):
    if self_attention and len(C):
        weights, V = co_attention_weights(block, h, C), _co_attention_inputs(block, C)[2]
        attended = stack([pooled(weights[:, i], V) for i in range(len(C))])
        C = layer_norm(block.norm, C + affine(block.output, attended))
    return C * affine(block.gate, h) if hadamard else C


def adapter_weights(block, h, C, *, tanh=True, normalizer="sigsoftmax"):
    """Eq. 19-20: ``[N]``."""
    joint = C @ block.candidate.weight.T + block.query.weight @ h
    z = (joint.tanh() if tanh else joint) @ block.score.weight[0]
    return sigsoftmax(z) if normalizer == "sigsoftmax" else softmax(z)


def adapter(block, h, C, **options):
    """Eq. 21."""
    return adapter_weights(block, h, C, **options) @ C


def gru_gelu_decoder(block, words, summary, attend):
    """Eq. 1-3."""
    gru, outputs = block.gru, []
    W_input = torch.cat([block.image_gates.weight, gru.weight_ih], 1)
    W, U = block.fusion.weight[:, : -block.dim], block.fusion.weight[:, -block.dim :]
    h1 = h2 = summary.new_zeros(block.dim)
    for word in words:
        x = torch.cat([summary, block.embedding.weight[word], h2])
        x_r, x_z, x_n = (W_input @ x + gru.bias_ih).chunk(3)
        h_r, h_z, h_n = (gru.weight_hh @ h1 + gru.bias_hh).chunk(3)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        h1 = (1 - z) * tanh(x_n + r * h_n) + z * h1
        h2 = gelu(W @ torch.cat([attend(h1), h1]) + U @ h2 + block.fusion.bias)
        outputs.append(h2)
    return rows(outputs, block.dim)
