"""From captions to words, and from words to ids."""

from capblocks.text.scripts import tokenize_unicode
from capblocks.text.tokenizer import tokenize
from capblocks.text.vocabulary import Vocabulary

__all__ = ["Vocabulary", "tokenize", "tokenize_unicode"]
