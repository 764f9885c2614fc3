"""A Hugging Face tokenizer in place of the built-in ones."""

import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from capblocks.errors import InputError, import_extra

UNKNOWN = "<UNK>"


class Subwords:
    """It cuts captions and writes them out again, case and punctuation included."""

    def __init__(self, description: str) -> None:
        """From the content of a ``tokenizer.json``."""
        tokenizers = import_extra("tokenizers", extra="backbones")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(description)
        except Exception as error:  # the library raises nothing more specific
            raise InputError(f"this is no Hugging Face tokenizer: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.description: str = self._tokenizer.to_str()
        model = json.loads(self.description)["model"]
        unknown = model.get("unk_token")
        self._unknown = self._tokenizer.token_to_id(unknown) if unknown else model.get("unk_id")

    @classmethod
    def of(cls, source: Any) -> "Subwords":
        """From a tokenizer of ``transformers`` or ``tokenizers``, its path, or its Hub name."""
        if isinstance(source, str | Path) and Path(source).is_file():
            return cls(Path(source).read_text("utf-8"))
        if isinstance(source, str | Path):
            loader = import_extra("transformers", extra="backbones").AutoTokenizer
            try:
                source = loader.from_pretrained(source, trust_remote_code=False)
            except (OSError, ValueError) as error:
                reason = str(error).strip().partition("\n")[0]
                raise InputError(f"can't load the tokenizer {source}: {reason}") from error
        if not hasattr(backend := getattr(source, "backend_tokenizer", source), "to_str"):
            raise InputError(f"{type(source).__name__} isn't backed by the tokenizers library")
        return cls(backend.to_str())

    def __call__(self, caption: str) -> list[str]:
        ids = self._tokenizer.encode(" ".join(caption.split()), add_special_tokens=False).ids
        return [UNKNOWN if n == self._unknown else self._tokenizer.id_to_token(n) for n in ids]

    def text(self, tokens: Sequence[str]) -> str:
        ids = (self._tokenizer.token_to_id(token) for token in tokens)
        return self._tokenizer.decode([index for index in ids if index is not None]).strip()

    def pieces(self, tokens: Sequence[str]) -> list[str]:
        """What each token adds to the text. Part of a character adds nothing until it is whole."""
        whole, ends = self.text(tokens), [0]
        for count in range(1, len(tokens) + 1):
            so_far = self.text(tokens[:count]).rstrip("\ufffd")
            ends.append(max(ends[-1], len(so_far)) if whole.startswith(so_far) else ends[-1])
        ends[-1] = len(whole)
        return [whole[start:end] for start, end in pairwise(ends)]
