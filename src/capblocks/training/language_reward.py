"""The CIDEr-D reward for whichever tokens a model writes."""

import torch
from torch import Tensor, nn

from capblocks.data.examples import caption_texts, collate_captions, example_at
from capblocks.metrics.references import NOTHING
from capblocks.rewards.cider import CiderDReward
from capblocks.text import Vocabulary
from capblocks.text.scripts import named_tokenizer, suited_tokenizer
from capblocks.text.subwords import Subwords
from capblocks.tokens import EOS
from capblocks.training.corpus import Corpus


def language_reward(corpus: Corpus) -> nn.Module:
    """CIDEr-D on the tokens that the reported score counts. Ours are those tokens already."""
    if isinstance(corpus.vocabulary.tokenizer, Subwords):
        return _RecutReward(corpus)
    return CiderDReward(corpus.references, EOS)


class _RecutReward(nn.Module):
    """Writes subwords out as text, and cuts that again as the metric does."""

    def __init__(self, corpus: Corpus) -> None:
        super().__init__()
        examples = (example_at(corpus.examples, index) for index in range(len(corpus)))
        texts = [caption_texts(example, corpus.vocabulary) for example in examples]
        split = named_tokenizer(suited_tokenizer(text for each in texts for text in each))
        references = [list(map(split, each)) for each in texts]
        self.subwords, self.split = corpus.vocabulary, split
        self.words = Vocabulary.build((words for each in references for words in each), min_count=1)
        self.cider = CiderDReward(self.words.encode_references(references), EOS)

    def forward(self, tokens: Tensor, image_index: Tensor) -> Tensor:
        texts = self.subwords.decode(tokens)
        words = collate_captions(
            self.words.encode_references(map(self.split, row) for row in texts)
        )
        # A caption that was cut off at the limit has no EOS, and mustn't be given one.
        unended = ~(tokens == EOS).any(-1, keepdim=True).cpu() & ((words == EOS).cumsum(-1) > 0)
        return self.cider(torch.where(unended, NOTHING, words).to(tokens.device), image_index)
