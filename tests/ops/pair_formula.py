import torch


def pair_formula(pairs, queries, weight):
    """Eq. 10, through the whole tensor of pairs × queries."""
    return torch.einsum(
        "hr,bgijr->bhgij", weight, (pairs[:, None] + queries[:, :, None, None]).tanh()
    )
