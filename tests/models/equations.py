"""Each model as its paper's diagram, from one image and its previous words to hidden vectors."""

import torch

from tests.blocks import equations as blocks


def standardized(V):
    roots = V / (V.abs() + 1e-4).sqrt()
    centred = roots - roots.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def _regions(encoder, V, layers, norm_first):
    A = blocks.affine(encoder.projection, V).relu()
    return blocks.refiner(encoder.refiner, A, layers=layers, norm_first=norm_first)


def aoanet(model, words, V, *, layers, norm_first=True):
    A = _regions(model.regions, V, layers, norm_first)
    return blocks.aoa_decoder(model.decoder, words, [A])


def scene_graph_aoa(model, words, V, triplets, *, layers=1, as_printed=False, **options):
    A = _regions(model.regions, V, layers, norm_first=False)
    R, r = blocks.triplet_encoder(model.triplets, triplets, layers=layers, **options)
    return blocks.aoa_decoder(
        model.decoder, words, [A, R], torch.cat([blocks.mean(A), r]), as_printed=as_printed
    )


def context_aware(
    model, words, V, *, relations=True, adapter_tanh=True, normalizer="sigsoftmax", **co_attention
):
    def attend(h):
        region = model.region_candidate.weight @ blocks.region_attention(model.regions, h, V)
        if not relations:
            return region
        C = torch.cat([region[None], blocks.relation_attention(model.relations, h, V)])
        C = blocks.co_attention(model.co_attention, h, C, **co_attention)
        return blocks.adapter(model.adapter, h, C, tanh=adapter_tanh, normalizer=normalizer)

    return blocks.gru_gelu_decoder(model.decoder, words, blocks.mean(V), attend)
