import json
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capblocks.text.tokenizer import tokenize

# Captions with the official tokenizer's output.
EXAMPLES = [
    # Ordinary captions
    ("A man rides a horse.", "a man rides a horse"),
    ("  Two   dogs ,  one cat . ", "two dogs one cat"),
    ("", ""),
    ("...", ""),
    ("A black-and-white photo, a man's hat.", "a black-and-white photo a man 's hat"),
    ("a dog.A cat", "a dog.a cat"),
    ("a dog,a cat", "a dog a cat"),
    # Apostrophes
    ("He can't, won't and CANNOT go", "he ca n't wo n't and can not go"),
    ("They're gonna say we've gotta", "they 're gon na say we 've got ta"),
    ("the dogs' bowls", "the dogs bowls"),
    ("The man 's dog is n't here", "the man 's dog is n't here"),
    ("It’s five o’clock, ma’am", "it 's five o’clock ma’am"),
    ("O'Neil's rock 'n' roll", "o'neil 's rock 'n' roll"),
    ("y'all like the '90s and 1980's", "y' all like the '90s and 1980 's"),
    ("Dunkin' Donuts s'mores", "dunkin' donuts s'mores"),
    ("'Tis a 'stop' sign", "'t is a stop sign"),
    ("hors d'oeuvres", "hors d'oeuvres"),
    # Full stops
    ("St. Louis in the U.S.", "st. louis in the u.s."),
    ("Mr. and Mrs. J. Smith Jr.", "mr. and mrs. j. smith jr."),
    ("a car wash. Seattle, Wash.", "a car wash seattle wash."),
    ("No. 5 says no.", "no. 5 says no"),
    ("at 5 p.m. on Sat. or Mon.", "at 5 p.m. on sat or mon."),
    ("Plan B. The end", "plan b the end"),
    ("the letter B.", "the letter b."),
    ("6 oz., 2 lbs. etc.", "6 oz. 2 lbs etc."),
    ("ACME MFG. CO. and Acme Mfg.", "acme mfg co. and acme mfg."),
    ("ACME PTY. LTD", "acme pty. ltd"),
    ("a U.S.-made car", "a u.s.-made car"),
    ("wait... what . . .5", "wait what 5"),
    # Numbers
    ("$5.50 or US$1,000", "$ 5.50 or us$ 1,000"),
    ("£3, €4 and 50¢", "# 3 $ 4 and 50 cents"),
    ("10:30am on 12/25/2019", "10:30 am on 12/25/2019"),
    ("1 1/2cups, ½ pie", "1 1/2 cups 1/2 pie"),
    ("a 2.5-inch 4x4 at -5°C", "a 2.5-inch 4x4 at -5 ° c"),
    ("a 5'10\" man, 100% #1", "a 5 10 man 100 % # 1"),
    ("call (555) 123-4567", "call -lrb-555-rrb- 123-4567"),
    ("10m² H₂O", "10m ² h ₂ o"),
    # Slashes, ampersands and dashes
    ("and/or w/ a/b/c/d", "and/or w / a/b/c / d"),
    ("AT&T, b&w, M&M's and R &amp; B", "at&t b & w m&m 's and r & b"),
    ("one - two -- three—four", "one two three four"),
    ("a-----b", "a ----- b"),
    ("snake_case C++ C#", "snake_case c++ c#"),
    # Punctuation
    ("(a) [b] {c}", "-lrb- a -rrb- -lsb- b -rsb- -lcb- c -rcb-"),
    ('“Stop” "go" «wait»', "stop go wait"),
    ("What?! No!", "what ?! no"),
    ("a * b = c + d", "a * b = c + d"),
    ("<b>bold</b> &lt;3 &quot;hi&quot;", "<b> bold </b> < 3 hi"),
    # The web
    ("see https://example.com/a?b=1.", "see https://example.com/a?b=1"),
    (
        "www.example.com/page.html?x=1 or example.org/a/b",
        "www.example.com/page.html?x=1 or example.org/a/b",
    ),
    ("me@example.com @me #sunset", "me@example.com @me #sunset"),
    ("01.jpg is nice :) ;-D ^_^", "01.jpg is nice :-rrb- ;-d ^_^"),
    # Beyond ASCII
    ("Café JALAPEÑO cafe\u0301", "café jalapeño cafe\u0301"),
    ("東京タワー。Привет हिन्दी", "東京タワー 。 привет हिन्दी"),
    ("a dog😀cat ❤\ufe0f ₹5 Nike™", "a dog cat ❤ 5 nike ™"),
    ("soft\xadware no\xa0break zero\u200bwidth\ttab", "software no break zero width tab"),
]

# Glued together at random, these make the rules compete.
FRAGMENTS = [
    *["a", "A", "B", "o", "y", "dog", "The", "do", "cannot", "Gonna", "é", "St", "etc", "No"],
    *["n't", "'s", "’re", "U.S", "www.", ".com", ".jpg", "http://", "&amp;", ":)"],
    *["1", "25", "500"],
    *"...,,''--      /\"&()!?:$#@%*<>_“”½",
]


def official(captions):
    """The evaluation's tokens for each caption, taken on its own."""
    module = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    if shutil.which("java") is None:
        pytest.skip("the official tokenizer needs Java")
    # It reads across line ends, so a neutral line follows each caption.
    lines = {i: [{"caption": caption}, {"caption": "x"}] for i, caption in enumerate(captions)}
    tokenized = module.PTBTokenizer().tokenize(lines)
    return [tokenized[i][0].split() for i in lines]


def disagreements(captions):
    pairs = zip(captions, official(captions), strict=True)
    return {caption: expected for caption, expected in pairs if tokenize(caption) != expected}


@pytest.mark.parametrize(("caption", "expected"), EXAMPLES)
def test_example(caption, expected):
    assert tokenize(caption) == expected.split()


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r", "\v", "\f", "\x85", "\u2028", "\u2029"])
def test_line_break_is_a_space(line_break):
    caption = f"Plan B.{line_break}The dog{line_break}runs.{line_break}"
    assert tokenize(caption) == ["plan", "b", "the", "dog", "runs"]


@given(st.text())
def test_tokens_are_lower_case_and_hold_no_whitespace(caption):
    tokens = tokenize(caption)
    assert " ".join(tokens).lower().split() == tokens


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join))
def test_surrounding_spaces_change_nothing(caption):
    assert tokenize(f"  {caption}  ") == tokenize(caption)


@given(
    st.lists(
        st.sampled_from(
            ["a", "Dog,", "man's", "hot-dog", "cannot", "St.", "end.", "B.", ".", "'s"]
        ),
        max_size=20,
    )
)
def test_shortcut_for_ordinary_words_agrees_with_the_rules(words):
    # Only the rules handle a tab.
    assert tokenize(" ".join(words)) == tokenize("\t".join([*words, ""]))


@pytest.mark.parametrize(
    ("unit", "tokens"),
    [
        ("a dog ", ["a", "dog"]),
        ("cannot ", ["can", "not"]),
        ("a,", ["a"]),
        ("a%", ["a", "%"]),
        ("<a b ", ["<", "a", "b"]),
        ("%.", ["%"]),
        ("😀", []),
        (" ", []),
    ],
)
def test_long_input_that_tempts_backtracking(unit, tokens):
    assert tokenize(unit * 3000) == tokens * 3000


def test_endless_token_is_cut_without_loss():
    assert tokenize("a" * 100_000) == ["a" * 1000] * 100


def test_examples_are_the_official_output():
    captions, expected = zip(*EXAMPLES, strict=True)
    assert official(captions) == [line.split() for line in expected]


def test_agrees_with_the_official_tokenizer_on_jumbled_text():
    generator = random.Random(0)
    captions = ["".join(generator.choices(FRAGMENTS, k=12)) for _ in range(5000)]
    assert disagreements(captions) == {}


def test_agrees_with_the_official_tokenizer_on_real_captions(real_data):
    def read(name):
        return json.loads((real_data / "coco" / f"{name}.json").read_text(encoding="utf-8"))

    records = [
        *read("captions_val2017")["annotations"],
        *read("karpathy_test_references")["annotations"],
        *read("magic_results"),
        *read("ersan_results"),
    ]
    flickr = (real_data / "flickr8k" / "Flickr8k.token.txt").read_text(encoding="utf-8")
    captions = [record["caption"] for record in records]
    captions += [line.split("\t")[1] for line in flickr.splitlines()]
    assert len(captions) > 90_000
    assert disagreements(captions) == {}
