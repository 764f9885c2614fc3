"""A common space for images and captions."""

from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capblocks.blocks.factory import Device, Factory
from capblocks.errors import InputError
from capblocks.files import describes, read_versioned, versioned, write_json
from capblocks.ops.masked import (
    checked_features,
    explicit_if_empty,
    masked_mean,
    wide_dtype,
    zero_padding,
)
from capblocks.ops.scan import scan, zero_state
from capblocks.ops.shapes import check_shape
from capblocks.ops.trees import per_caption
from capblocks.outputs import Kind, check_output
from capblocks.tokens import EOS, PAD, caption_mask
from capblocks.weights import CONFIG, WEIGHTS, read_weights, save_weights

_FORMAT = "embedding-network"
_SAVED = Kind("an embedding network", lambda x: describes(x / CONFIG, _FORMAT), (CONFIG, WEIGHTS))


class VisualSemanticEmbedding(nn.Module):
    r"""Embeds images and captions as unit vectors, whose dot product says how well they match.

    .. math::
        i_e \propto W_I\, \mathrm{mean}_k(V_k) + b_I, \quad
        \omega_e \propto W_\omega\, \mathrm{LSTM}(E w_1, \dots, E w_T) + b_\omega

    The LSTM reads through a caption's first EOS. Train the network by passing its outputs to
    :class:`~capblocks.HingeVSELoss`, then use it in an :class:`~capblocks.EmbeddingReward`.

    Args:
        vocab_size: Number of token ids.
        feature_dim: Width of the region features.
        dim: Width of the LSTM and of the common space.
        word_dim: Width of the word vectors.
        dropout: On the pooled features and the word vectors.
        eos: The id that ends a caption.
        pad: The id that fills a missing caption.

    Shapes:
        features ``[B, N, feature_dim]``, tokens ``[B, G, T]``, mask ``[B, N]``
        -> images ``[B, dim]``, captions ``[B, G, dim]``, zero where there is nothing real

    Example:
        >>> network = VisualSemanticEmbedding(100, feature_dim=128, dim=32)
        >>> images, captions = network(torch.randn(2, 36, 128), torch.randint(100, (2, 5, 12)))
        >>> torch.einsum("bd,bgd->bg", images, captions).shape
        torch.Size([2, 5])
    """

    feature_moments: Tensor | None

    def __init__(
        self,
        vocab_size: int,
        feature_dim: int,
        dim: int = 512,
        *,
        word_dim: int = 300,
        dropout: float = 0.0,
        eos: int = EOS,
        pad: int = PAD,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.eos, self.pad = eos, pad
        self.image_projection = nn.Linear(feature_dim, dim, **factory)
        self.embedding = nn.Embedding(vocab_size, word_dim, **factory)
        self.lstm = nn.LSTMCell(word_dim, dim, **factory)
        self.caption_projection = nn.Linear(dim, dim, **factory)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("feature_moments", None)

    @torch.no_grad()
    def standardize_like(self, features: Tensor) -> None:
        """Subtract these images' mean from all that follow, and divide by their spread.

        Call it before training, with pooled features ``[images, feature_dim]``. Features that share
        a large offset otherwise give nearly equal vectors, and the hinge loss stalls.
        """
        check_shape("features", features, "images", self.image_projection.in_features)
        mean = (features := features.double()).mean(0)
        spread = (features - mean).square().mean().sqrt()
        moments = torch.stack([mean, spread.where(spread > 0, 1).expand_as(mean)])
        self.feature_moments = moments.to(self.embedding.weight)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        # Weights go with the moments that they were trained on, or with none.
        saved, shape = state.get(f"{prefix}feature_moments"), (2, self.image_projection.in_features)
        if saved is not None or f"{prefix}image_projection.weight" in state:
            self.feature_moments = None if saved is None else self.embedding.weight.new_empty(shape)
        super()._load_from_state_dict(state, prefix, *args)

    def embed_images(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        features = checked_features(features, mask, self.image_projection.in_features)
        mask = explicit_if_empty(mask, features)
        pooled = masked_mean(features, mask)
        if self.feature_moments is not None:
            pooled = (pooled - self.feature_moments[0]) / self.feature_moments[1]
        vectors = self.image_projection(self.dropout(pooled))
        return _unit(vectors, None if mask is None else mask.any(-1))

    def embed_captions(self, tokens: Tensor) -> Tensor:
        check_shape("tokens", tokens, "B", "G", "T")
        real = caption_mask(tokens, eos=self.eos, pad=self.pad)
        zeros = zero_state(self, tokens, *tokens.shape[:2], self.lstm.hidden_size)
        outputs = scan(self._step, tokens.where(real, 0), (zeros, zeros), None, real)
        last = (real.sum(-1) - 1).clamp_min(0)
        final = outputs.take_along_dim(last[..., None, None], 2).squeeze(2)
        return _unit(self.caption_projection(final), real.any(-1))

    def _step(
        self, tokens: Tensor, state: tuple[Tensor, Tensor], _: None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        state = per_caption(self.lstm, self.dropout(self.embedding(tokens)), state)
        return state[0], state

    def forward(
        self, features: Tensor, tokens: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        images = self.embed_images(features, mask)
        check_shape("tokens", tokens, images.shape[0], "G", "T")
        return images, self.embed_captions(tokens)

    def save_pretrained(self, directory: str | Path) -> None:
        """Write its settings and weights. Keep the vocabulary that its ids stand for, too."""
        check_output(Path(directory), _SAVED)
        write_network(self, Path(directory))

    @classmethod
    def from_pretrained(cls, directory: str | Path) -> Self:
        """Load, in eval mode, what :meth:`save_pretrained` wrote, or a run's ``embedding``."""
        config = read_versioned(Path(directory, CONFIG), _FORMAT)
        weights = read_weights(Path(directory, WEIGHTS))
        try:
            with torch.random.fork_rng(devices=[]):
                network = cls(**config["arguments"])
            network.to(weights["embedding.weight"].dtype).load_state_dict(weights)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"the files of {directory} don't fit together: {reason}") from error
        return network.eval()


def write_network(network: VisualSemanticEmbedding, folder: Path) -> None:
    (vocab_size, word_dim), projection = network.embedding.weight.shape, network.image_projection
    arguments = {
        "vocab_size": vocab_size,
        "feature_dim": projection.in_features,
        "dim": projection.out_features,
        "word_dim": word_dim,
        "dropout": network.dropout.p,
        "eos": network.eos,
        "pad": network.pad,
    }
    save_weights(network, folder)
    write_json(folder / CONFIG, versioned(_FORMAT, {"arguments": arguments}))


def _unit(vectors: Tensor, real: Tensor | None) -> Tensor:
    # In float16, normalize's guard against zero is itself zero.
    unit = F.normalize(vectors.to(wide_dtype(vectors)), dim=-1)
    return zero_padding(unit, real).to(vectors.dtype)
