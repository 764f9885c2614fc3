"""Text in any script keeps its letters and marks, and is written out as its corpus wrote it."""

import unicodedata

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from capblocks import Vocabulary
from capblocks.data.readers import read_captions
from capblocks.text import tokenize, tokenize_unicode
from capblocks.text.habits import bad_endings, length_limit, usual_min_count
from capblocks.text.scripts import unicode_spans
from tests.text.samples import WRITTEN


def letters(text):
    return "".join(regex.findall(r"[\p{L}\p{M}]", text))


def rewritten(text, corpus):
    vocabulary = Vocabulary.build(corpus, min_count=1)
    return "".join(vocabulary.pieces(vocabulary.split(text)))


@pytest.mark.parametrize("language", WRITTEN)
def test_captions_come_out_as_they_were_written(language):
    assert [rewritten(text, WRITTEN[language]) for text in WRITTEN[language]] == WRITTEN[language]


def block(start):
    """Words of the letters and marks among 256 code points, each starting with a letter."""
    found = [chr(n) for n in range(start, start + 256)]
    first = [c for c in found if unicodedata.category(c)[0] == "L"] or ["a"]
    marks = [c for c in found if unicodedata.category(c) in ("Mn", "Mc")]
    marks = [c for c in marks if not regex.match(r"\p{Variation_Selector}", c)]
    word = st.tuples(st.sampled_from(first), st.text(st.sampled_from(first + marks), max_size=5))
    return st.lists(word.map("".join), min_size=1, max_size=6)


scripts = st.sampled_from([*range(0, 0x3300, 0x80), 0x4E00, *range(0xA000, 0xAD00, 0x100), 0x1E900])


@settings(max_examples=400)
@given(scripts.flatmap(block), st.sampled_from(["", ".", " .", "。", "!"]))
def test_text_in_any_script_survives(words, ending):
    text = " ".join(words) + ending
    assert letters("".join(tokenize_unicode(text))).casefold() == letters(text.lower()).casefold()
    assert letters(rewritten(text, [text])) == letters(text)


@settings(max_examples=200)
@given(st.text(max_size=30) | st.text("ab .,'()\"-&1/½$\n", max_size=30))
def test_spans_are_the_tokens_in_order(text):
    spans = list(unicode_spans(text))
    places = [place for _, *span in spans for place in span]
    assert [token for token, *_ in spans] == tokenize_unicode(text)
    assert places == sorted(places)
    assert all(0 <= place <= len(text) for place in places)


def test_words_of_spaced_scripts_stay_whole():
    for language in "Kannada", "Sinhala", "Odia", "Malayalam", "Hindi", "Korean":
        text = WRITTEN[language][0].rstrip(".। ")
        assert tokenize_unicode(text) == text.split()


@pytest.mark.parametrize(
    ("corpus", "text", "expected"),
    [
        (["A new car in New York.", "The dog isn't new."], "the car is new", "The car is new."),
        (["A new car in New York.", "A new hat."], "a hat in new york", "A hat in New York."),
        (["Der Hund läuft.", "Ein Ball rollt."], "hund und ball", "Hund und Ball."),
        (["NASA flies.", "A kite flies."], "a nasa kite", "A NASA kite."),
        (['A "big red" sign.', "A hat."], "a big hat", "A big hat."),
        (
            ["A dog runs, a cat sits.", "A pig runs, too.", "A cow sits."],
            "a cow runs",
            "A cow runs.",
        ),
        (['A 12" pizza.'], "a 12 pizza", 'A 12" pizza.'),
        (["A man with a hat."], "a man with a", "A man with a"),
    ],
)
def test_new_captions_follow_the_corpus(corpus, text, expected):
    assert rewritten(text, corpus) == expected


def test_words_outside_the_sample_of_a_large_corpus_are_spelt_too(monkeypatch):
    monkeypatch.setattr("capblocks.text.spelling._MOST_STUDIED", 2)
    corpus = ["A dog runs."] * 20
    corpus[1:5] = "A Yak Runs.", "A yak runs.", "A yak sits.", "A dog in Oslo."
    assert rewritten("a yak in oslo", corpus) == "A yak in Oslo."


def test_real_english_is_cut_as_the_official_code_cuts_it_and_scores_the_same(real_data):
    images = read_captions(real_data / "coco/captions_val2017.json")
    texts = [text for image in images for text in image.captions]
    vocabulary = Vocabulary.build(texts[2000:])
    for text in texts[:2000]:
        words = tokenize(text)
        assert vocabulary.split(text) == words == tokenize("".join(vocabulary.pieces(words)))


def test_the_limit_spares_all_but_outliers():
    assert length_limit([["a"] * 9] * 998 + [["a"] * 80]) == 81
    assert length_limit([["a"] * 9] * 995 + [["a"] * 80] * 5) == 10


def test_a_word_that_ends_captions_is_no_bad_ending():
    captions = [text.split() for text in ("eine frau zündet eine kerze an", "an einem tag")] * 20
    assert {"eine", "einem"} <= set(bad_endings(captions))
    assert {"an", "tag"}.isdisjoint(bad_endings(captions))


@pytest.mark.parametrize(("rare", "expected"), [(4, 5), (40, 3)])
def test_rare_words_are_kept_where_they_are_many(rare, expected):
    assert usual_min_count([["a"] * 500, *[[str(n)] * 3 for n in range(rare)]]) == expected
