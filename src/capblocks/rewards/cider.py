"""The language reward."""

import torch
from torch import Tensor, nn

from capblocks.metrics.frequencies import DocumentFrequencies
from capblocks.metrics.references import NOTHING, Captions, TokenIds
from capblocks.metrics.tensor_cider import TensorCider
from capblocks.rewards.protocol import checked_image_index, refuse_texts
from capblocks.tokens import EOS, caption_mask


class CiderDReward(nn.Module):
    r"""CIDEr-D of sampled captions, unscaled (about 1), computed on the tokens' own device.

    .. math::
        \frac{10}{4R} \sum_{n=1}^4 \sum_{r=1}^R e^{-(l_c - l_r)^2 / 72}\;
        \frac{\min(g^n_c, g^n_r) \cdot g^n_r}{\|g^n_c\|\,\|g^n_r\|}

    for a candidate :math:`c` and its image's :math:`R` references, where :math:`l` is a length and
    :math:`g^n` holds each n-gram's count times its inverse document frequency.

    EOS counts as a word in candidates, references and frequencies, so a caption earns reward for
    ending where people's do; one cut off at the length limit has none. What follows a candidate's
    first EOS is ignored. Frequencies are fixed at construction, with one document an image.
    For strings, or a language model's subwords, use :class:`~capblocks.metrics.CiderD`.

    Args:
        references: ``references[i][j]`` holds the ids of image i's caption j, whole and without
            EOS. :meth:`Vocabulary.encode_references` makes them.
        eos: The id that ends a caption.
        unk: An id that matches nothing. Give it if your references hold it for unknown words;
            those from ``encode_references`` don't.
        corpus: Other references to take the frequencies from.

    Shapes:
        tokens ``[B, G, T]``, image_index ``[B]`` -> ``[B, G]``

    Example:
        >>> reward = CiderDReward([[[4, 5, 6, 7]], [[8, 9]]], eos=2)
        >>> reward(torch.tensor([[[4, 5, 6, 7, 2], [8, 9, 2, 0, 0]]]), torch.tensor([0]))
        tensor([[10.,  0.]])
    """

    def __init__(
        self,
        references: TokenIds,
        eos: int = EOS,
        *,
        unk: int | None = None,
        corpus: TokenIds | None = None,
    ) -> None:
        super().__init__()
        self.eos, self.unk = eos, unk
        refuse_texts(references)
        captions = Captions(references, eos=eos)
        documents = captions if corpus is None else Captions(corpus, eos=eos)
        self.cider = TensorCider(captions, DocumentFrequencies(documents))
        # Unknown words in a candidate become an id that nothing else has.
        self.unmatched = max(
            int(self.cider.references.tokens.max()) + 1, self.cider.frequencies.unseen
        )

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        if getattr(tokens, "is_mps", False):  # Apple's GPUs have no float64
            return self.forward(tokens.cpu(), image_index.cpu()).to(tokens.device)
        image_index = checked_image_index(tokens, image_index, len(self.cider.references))
        if self.cider.reference_norms.device != tokens.device:
            self.to(tokens.device)
        words = tokens.long()
        if self.unk is not None:
            words = words.masked_fill(words == self.unk, self.unmatched)
        words = words.where(caption_mask(tokens, eos=self.eos, pad=None), NOTHING)
        return self.cider(words, image_index).to(torch.get_default_dtype())
