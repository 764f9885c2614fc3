"""Scoring text that the official tokenizer can't cut."""

import pytest
import regex
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from capblocks.errors import InputError
from capblocks.metrics import score
from tests.text.samples import WRITTEN

REFERENCES = {
    1: ["一只黄狗在草地上奔跑。", "草地上有一只狗，它在跑。"],
    2: ["两个孩子在海边玩沙子。", "海边的孩子！"],
    3: ["桌上有一杯茶。"],
}
RESULTS = {1: "一只 黄狗 在 草地上 跑。", 2: "两个孩子在玩沙子", 3: "。"}


def official(cut):
    truths = {image: list(map(cut, texts)) for image, texts in REFERENCES.items()}
    results = {image: [cut(text)] for image, text in RESULTS.items()}
    bleu, rouge, cider = (m.compute_score(truths, results)[0] for m in (Bleu(), Rouge(), Cider()))
    return pytest.approx([*bleu, rouge, cider], abs=1e-9)


def test_by_default_it_is_by_character_without_punctuation():
    scores = score(REFERENCES, RESULTS)
    assert list(scores.values()) == official(lambda text: " ".join(regex.findall(r"\w", text)))
    assert scores.per_image[3]["ROUGE-L"] == 0
    assert scores.signature.startswith("tokenizer:unicode-words+characters|")


def pairs(text):
    return regex.findall(r"\S\S?", text)


@pytest.mark.parametrize(
    ("tokenizer", "cut", "name"),
    [
        ("spaces", str, "spaces"),
        (pairs, lambda text: " ".join(pairs(text)), "custom-pairs"),
        (lambda text: " ".join(pairs(text)), lambda text: " ".join(pairs(text)), "custom-lambda"),
    ],
)
def test_text_that_is_cut_already_or_by_the_users_function(tokenizer, cut, name):
    scores = score(REFERENCES, RESULTS, tokenizer=tokenizer)
    assert list(scores.values()) == official(cut)
    assert scores.signature.startswith(f"tokenizer:{name}|")


@pytest.mark.parametrize("tokenizer", ["jieba", lambda text: [1, 2], lambda text: {"ids": []}])
def test_anything_else_is_refused(tokenizer):
    with pytest.raises(InputError, match="tokenizer"):
        score(REFERENCES, RESULTS, tokenizer=tokenizer)


@pytest.mark.parametrize("language", WRITTEN)
def test_the_official_tokenizer_is_used_wherever_it_keeps_the_words(language):
    beyond = "Punjabi Kannada Sinhala Odia Malayalam Chinese Japanese Thai Burmese Khmer Tibetan"
    captions = dict(enumerate(WRITTEN[language]))
    scores = score({image: [text] for image, text in captions.items()}, captions)
    assert ("ptb" in scores.signature) == (language not in beyond)
    assert scores["ROUGE-L"] == pytest.approx(1)


def test_a_quoted_sign_leaves_english_to_the_official_tokenizer():
    references = {1: ["A shop with a sign that reads 北京 over its door."], 2: ["A dog."]}
    assert "ptb" in score(references, {1: "a shop", 2: "a dog"}).signature
