"""Unit vectors of photos and texts from a model such as CLIP or SigLIP, each computed once."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capblocks.data.extractors.hub import load_image_text
from capblocks.data.readers.photos import open_photo, photo_digest
from capblocks.files import bytes_digest
from capblocks.hardware import Precision, autocast, backbone_precision, photos_at_once, pick_device

# COCO's training photos fit, in about 400 MB. Sampled captions seldom come again after long.
_PHOTOS_KEPT, _TEXTS_KEPT = 2**17, 2**15
_TEXTS_A_PHOTO = 4  # about as much work
_USUAL_SCALE = 100.0
# These read a text's vector at the last place, and learnt from padded, unmasked, lower-case texts.
_SIGLIP_FAMILY = "siglip", "siglip2"


class ImageTextModel:
    """The vectors are in float32 and on the CPU. Photos are recognised by their content."""

    def __init__(
        self,
        name: str,
        device: torch.device | str | None,
        precision: Precision,
        batch_size: int | None,
        hub: dict[str, Any],
    ) -> None:
        self.device = pick_device(device)
        self.precision = backbone_precision(self.device, precision)
        self.batch_size = batch_size or photos_at_once(self.device)
        self.model, self.processor, self.tokenizer = load_image_text(name, False, hub)
        self._photos, self._texts = _Recent(_PHOTOS_KEPT), _Recent(_TEXTS_KEPT)

    @property
    def scale(self) -> float:
        """From a cosine to the model's logit."""
        logarithm = getattr(self.model, "logit_scale", None)
        return _USUAL_SCALE if logarithm is None else logarithm.exp().item()

    def texts(self, texts: Sequence[str]) -> Tensor:
        """``[N, D]``."""
        if self.model.config.model_type in _SIGLIP_FAMILY:
            texts = [text.lower() for text in texts]
        by_length = {text: text for text in sorted(texts, key=len)}  # for less padding
        found = self._texts.found(by_length, self._embed_texts, self.batch_size * _TEXTS_A_PHOTO)
        return torch.stack([found[text] for text in texts])

    def photos(self, photos: Sequence[Any]) -> Tensor:
        """``[N, D]``."""
        names = [photo if isinstance(photo, str | os.PathLike) else id(photo) for photo in photos]
        distinct = list(dict(zip(names, photos, strict=True)).items())
        keys: dict[Any, Hashable] = {}
        found: dict[Hashable, Tensor] = {}
        with ThreadPoolExecutor() as pool:

            def embed(batch: list[Any]) -> Tensor:
                return self._embed_photos([*pool.map(self._pixels, batch)])

            # A batch at a time, so that few decoded photos are in memory.
            for start in range(0, len(distinct), self.batch_size):
                part = dict(distinct[start : start + self.batch_size])
                known = list(pool.map(_identified, part.values()))
                keys |= {name: key for name, (key, _) in zip(part, known, strict=True)}
                found |= self._photos.found(dict(known), embed, self.batch_size)
        return torch.stack([found[keys[name]] for name in names])

    def _pixels(self, photo: Any) -> Mapping[str, Tensor]:
        return self.processor(open_photo(photo), return_tensors="pt")

    def _embed_photos(self, rows: list[Mapping[str, Tensor]]) -> Tensor:
        batch = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        return self._run(self.model.get_image_features, batch)

    def _embed_texts(self, texts: list[str]) -> Tensor:
        is_siglip, config = self.model.config.model_type in _SIGLIP_FAMILY, self.model.config
        tokens = self.tokenizer(
            texts,
            padding="max_length" if is_siglip else "longest",
            padding_side="right",
            truncation=True,
            max_length=min(
                self.tokenizer.model_max_length, config.text_config.max_position_embeddings
            ),
            split_special_tokens=True,  # "</s>" in a caption is text
            return_attention_mask=not is_siglip,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        return self._run(self.model.get_text_features, tokens)

    @torch.no_grad()
    def _run(self, embed: Callable[..., Any], inputs: Mapping[str, Tensor]) -> Tensor:
        # Only now, since a trainer chooses each process's GPU after its rewards are built.
        if self.model.device.type != self.device.type:
            with torch.inference_mode(False):
                self.model.to(self.device)
        with autocast(self.device, self.precision):
            output = embed(**{name: x.to(self.model.device) for name, x in inputs.items()})
        return unit_vectors(output)


def unit_vectors(output: Any) -> Tensor:
    """From what ``get_image_features`` or ``get_text_features`` returns."""
    return F.normalize(output.pooler_output.float(), dim=-1).cpu()


def _identified(photo: Any) -> tuple[Hashable, Any]:
    """A key for its content, and the photo in a form that can be opened again."""
    photo = Path(photo) if isinstance(photo, str | os.PathLike) else photo
    if hasattr(photo, "read_bytes"):
        return photo_digest(photo), photo
    opened = open_photo(photo)
    return (opened.size, bytes_digest(opened.tobytes())), opened


class _Recent:
    """The vectors that were used last."""

    def __init__(self, limit: int) -> None:
        self.limit, self.vectors = limit, OrderedDict[Any, Tensor]()

    def found(
        self, items: Mapping[Any, Any], embed: Callable[[list[Any]], Tensor], size: int
    ) -> dict[Any, Tensor]:
        """Each item's vector by its key. Those that aren't kept are embedded, ``size`` at once."""
        found = {key: self.vectors.pop(key) for key in items if key in self.vectors}
        new = [key for key in items if key not in found]
        for keys in (new[start : start + size] for start in range(0, len(new), size)):
            vectors = embed([items[key] for key in keys])
            found.update(zip(keys, map(Tensor.clone, vectors), strict=True))
        self.vectors.update(found)
        while len(self.vectors) > self.limit:
            self.vectors.popitem(last=False)
        return found
