"""With no setting, a model learns captions of any language and length, as they were written."""

import html
import re

import pytest
import torch

from capblocks import Vocabulary
from capblocks.errors import InputError
from capblocks.files import read_json
from capblocks.inference import evaluate, explain_split
from capblocks.metrics import score
from capblocks.models import MODELS, CaptionModel
from capblocks.tokens import EOS
from capblocks.training import train
from capblocks.training.corpus import Corpus
from capblocks.training.rewards import language_reward
from capblocks.viz import write_report
from tests.text.samples import WRITTEN

REPORTS = [" ".join(f"{side}{n}" for n in range(33)) for side in "ab"]
ENDINGS = ["eine frau zündet eine kerze an", "a girl with her boots on", "ein boot liegt im hafen"]
LEARNT = {name: WRITTEN[name] for name in ("English", "German", "Chinese", "Kannada", "Khmer")}
LEARNT |= {"reports": REPORTS, "endings": ENDINGS}


def items(texts, seed=0):
    looks = torch.randn(len(texts), 2, 8, generator=torch.Generator().manual_seed(seed))
    return [
        (features, [text], [(text[:3], "is", "here")])
        for features, text in zip(looks, texts, strict=True)
    ]


def learn(texts, out, seed=0, **options):
    data = {"train": items(texts, seed) * 16, "val": items(texts, seed)}
    settings = {"preset": "tiny", "xe_epochs": 3, "xe_batch_size": 2, "progress": False}
    return train(data, out, **settings | options)


def captions(model, texts, seed=0):
    return list(evaluate(model, items(texts, seed), progress=False)[0].values())


@pytest.mark.parametrize("texts", LEARNT.values(), ids=LEARNT)
def test_it_learns_the_captions_and_validation_agrees_with_evaluation(texts, tmp_path):
    learn(texts, tmp_path, xe_epochs=6)
    found, scores = evaluate(tmp_path, items(texts), progress=False)
    assert list(found.values()) == texts
    assert scores["CIDEr-D"] == max(e["score"] for e in read_json(tmp_path / "history.json"))


def test_the_recipes_decoding_is_saved_and_an_option_overrides_it(tmp_path):
    learn(REPORTS, tmp_path, max_length=7, beams=2, length_penalty=-1, scst_epochs=0)
    decoding = CaptionModel.from_pretrained(tmp_path / "model").decoding
    assert (decoding["beams"], decoding["length_penalty"]) == (2, -1)
    for options, most in ({}, 7), ({"max_length": 3}, 3):
        found, _ = evaluate(tmp_path, items(REPORTS), progress=False, **options)
        assert max(len(text.split()) for text in found.values()) <= most


def test_the_official_tokens_can_still_be_had(tmp_path):
    model = learn(WRITTEN["English"], tmp_path, tokenizer="ptb")
    shown = "a man 's dog ca n't swim in new york -lrb- usa -rrb-"
    assert captions(model, WRITTEN["English"])[0] == shown


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("English", ["A", "man's", "dog", "can't", "swim", "in", "New", "York", "(USA)."]),
        ("Chinese", [*"一只灰猫在窗台上睡", "觉。"]),
        ("Thai", ["สุ", "นั", "ข", "ก", "ำ", "ลั", "ง", "วิ่", "ง", "บ", "น", "ห", "ญ้", "า"]),
    ],
)
def test_attention_and_the_report_follow_the_words_that_are_shown(language, words, tmp_path):
    model, texts = learn(WRITTEN[language], tmp_path / "run", scst_epochs=0), WRITTEN[language]
    first = next(explain_split(model, items(texts), progress=False))
    assert (first.words, first.caption) == (words, texts[0])
    assert first.attention["regions"].sum(-1) == pytest.approx([1] * len(words), abs=1e-2)
    write_report([first], tmp_path / "r.html", progress=False)
    shown = re.search('class="caption".*?>(.*?)</p>', (tmp_path / "r.html").read_text("utf-8"))[1]
    assert html.unescape(re.sub("<.*?>", "", shown)) == texts[0]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_grows_by_new_words_and_keeps_what_it_learnt(name, tmp_path):
    english, chinese = WRITTEN["English"], WRITTEN["Chinese"]
    old = learn(english, tmp_path / "old", model=name, scst_epochs=0)
    grown = old.grown(old.vocabulary.extended([*english, *chinese], min_count=1))
    assert grown.head.out_features > old.head.out_features
    assert captions(grown, english) == captions(old, english)
    data = {"train": items(chinese, 1) * 32, "val": items(chinese, 1)}
    options = {"preset": "tiny", "xe_batch_size": 2, "scst_epochs": 0, "progress": False}
    for _ in range(2):
        new = train(data, tmp_path / "new", start_from=tmp_path / "old", **options)
    assert new.vocabulary.words[: len(old.vocabulary.words)] == old.vocabulary.words
    assert captions(tmp_path / "new", chinese, 1) == chinese


@pytest.fixture(scope="module")
def subwords():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(WRITTEN["English"] * 2, 290, show_progress=False)
    return tokenizer


def test_a_hugging_face_tokenizer_is_saved_with_the_model(subwords, tmp_path):
    texts = ["A man's dog can't swim.", "一只灰猫。"]
    learn(texts, tmp_path, tokenizer=subwords)
    assert captions(tmp_path, texts) == texts
    shown = explain_split(tmp_path, items(texts), progress=False)
    assert [x.words for x in shown] == [texts[0].split(), ["一", "只", "灰", "猫。"]]
    with pytest.raises(InputError, match="another tokenizer"):
        learn(texts, tmp_path / "more", start_from=tmp_path, tokenizer="spaces")


@pytest.mark.parametrize("language", ["English", "Chinese"])
@pytest.mark.parametrize("uses_subwords", [False, True])
def test_scst_is_rewarded_with_the_score_that_is_reported(language, uses_subwords, subwords):
    texts = WRITTEN[language][:2]
    tried = [texts[0][:-4] + texts[1][:5], texts[1].lower()]
    vocabulary = Vocabulary.build(
        texts + tried, min_count=1, tokenizer=subwords if uses_subwords else "unicode"
    )
    reward = language_reward(Corpus(items(texts), vocabulary, 1))
    # The reward counts the end of a caption as a word, so here it is written out as one.
    ended = [{n: f"{text} end" for n, text in enumerate(side)} for side in (texts, tried)]
    expected = score({n: [text] for n, text in ended[0].items()}, ended[1]).per_image
    for image, text in enumerate(tried):
        tokens = torch.tensor([[[*vocabulary.encode(text), EOS]]])
        found = reward(tokens, torch.tensor([image]))
        assert found.item() == pytest.approx(expected[image]["CIDEr-D"], abs=1e-5)
    # Ids show that a caption was cut off at the limit; the text of subwords doesn't.
    assert (reward(tokens[..., :-1], torch.tensor([image])) < found) != uses_subwords


@pytest.mark.parametrize("settings", [{}, {"preset": "tiny", "xe_epochs": 60}])
def test_a_handful_of_images_gets_enough_steps(settings, tmp_path):
    data = dict.fromkeys(["train", "val"], items(WRITTEN["Chinese"]))
    small = {"model_options": {"dim": 64}, "scst_epochs": 0, "progress": False}
    assert (
        captions(train(data, tmp_path, **small | settings), WRITTEN["Chinese"])
        == WRITTEN["Chinese"]
    )


def test_a_tokenizer_that_lacks_the_script_is_refused(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1}))
    with pytest.raises(InputError, match="doesn't know over 5%"):
        learn(WRITTEN["Amharic"], tmp_path, tokenizer=tokenizer)
