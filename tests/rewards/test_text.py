from functools import partial

import pytest
import torch

from capblocks import MultiModalReward, TextReward
from capblocks.metrics import CiderD, ImageTextScore
from tests.metrics.judges import noise_photos, tokenizer_of

REFERENCES = [["A Dog Runs On The Grass."], ["Two cats sleep on a bed."]]


def test_a_language_models_ids_score_as_their_text():
    """With EOS at the start and as padding, as T5's and GPT-2's ``generate`` give it."""
    tokenizer = tokenizer_of([texts[0] for texts in REFERENCES], ends=False, pad_token="</s>")
    texts = ["</s> two cats sleep on a bed", "</s>a bed", "</s> a dog runs on the grass", "</s>"]
    tokens = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").input_ids
    decode = partial(tokenizer.batch_decode, skip_special_tokens=True)
    reward = TextReward(CiderD(REFERENCES), REFERENCES, decode)
    found = reward(tokens.unflatten(0, (2, 2)), torch.tensor([1, 0]))
    assert found[:, 0].tolist() == pytest.approx([10, 10])
    assert 10 > found[0, 1] > found[1, 1] == 0


def test_the_scorers_mix_alike_as_strings_and_as_tokens(judge_folder):
    texts, photos = ["a dog runs", "the grass", "two cats", "a bed for cats"], noise_photos(2)
    cider, judge = CiderD(REFERENCES), ImageTextScore(judge_folder)

    def decode(tokens):
        return [texts[n] for n in tokens[:, 0]]

    terms = TextReward(cider, REFERENCES, decode), TextReward(judge, photos, decode)
    found = MultiModalReward(*terms, standardize=True).terms(
        torch.arange(4).view(2, 2, 1), torch.arange(2)
    )
    reward = MultiModalReward(cider, judge, standardize=True)
    expected = reward.terms(texts, *([x[n // 2] for n in range(4)] for x in (REFERENCES, photos)))
    torch.testing.assert_close([term.flatten() for term in found], list(expected))
    assert not reward.state_dict()  # so a trainer neither saves nor trains the judge
    with pytest.raises(TypeError, match="and their photos"):
        reward(texts[:2], REFERENCES)
