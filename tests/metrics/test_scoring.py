import random
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from capblocks import __version__
from capblocks.errors import InputError
from capblocks.metrics import overlap, score
from capblocks.text import tokenize

METRICS = ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr-D"]
REFERENCES = {
    "dog": ["A dog runs on the grass.", "The dog is running"],
    "cats": ["Two cats sleep on a bed."],
    "bus": ["A red bus on the street."],
}

# Few words, so that n-grams repeat within captions and across them.
captions = st.lists(st.sampled_from(["a", "dog", "on", "grass"]), max_size=20).map(" ".join)
corpora = st.lists(st.tuples(captions, st.lists(captions, min_size=1, max_size=6)), min_size=2)


def assert_equals_official(references, results):
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    truths = {image: [" ".join(tokenize(one)) for one in references[image]] for image in results}
    candidates = {image: [" ".join(tokenize(one))] for image, one in results.items()}
    official = [
        *zip(*Bleu().compute_score(truths, candidates, verbose=0), strict=True),
        Rouge().compute_score(truths, candidates),
        Cider().compute_score(truths, candidates),
    ]
    scores = score(references, results)
    assert list(scores) == METRICS
    for metric, (overall, per_image) in zip(METRICS, official, strict=True):
        ours = [scores[metric], *(scores.per_image[image][metric] for image in results)]
        assert ours == pytest.approx([overall, *per_image], rel=1e-9, abs=1e-14), metric


@pytest.mark.parametrize(
    ("system", "known"),
    [
        ("magic", [0.568202990, 0.128778086, 0.398794535, 0.492887351]),
        ("ersan", [0.820682575, 0.417264832, 0.603789213, 1.349685780]),
    ],
)
def test_known_scores_on_the_karpathy_test_split(coco_references, coco_results, system, known):
    scores = score(coco_references, coco_results[system])
    ours = [scores[metric] for metric in ("BLEU-1", "BLEU-4", "ROUGE-L", "CIDEr-D")]
    assert ours == pytest.approx(known, abs=1e-9)


def test_real_captions_score_officially_image_by_image(coco_references, coco_results):
    assert_equals_official(coco_references, dict(list(coco_results["magic"].items())[:300]))


@pytest.mark.parametrize("word_pairs", [overlap._WORD_PAIRS_AT_ONCE, 600], ids=["whole", "split"])
@given(corpora)
@example([("", ["a dog"]), ("", ["", "a"]), ("a", ["", "a"])])
@example([("", ["a"]), ("", ["dog"])])
@example([("a dog on", ["a dog on grass", "a dog"]), ("a", ["grass"])])
def test_generated_corpora_score_officially(word_pairs, corpus):
    references = {image: captions for image, (_, captions) in enumerate(corpus)}
    references[0] = [*references[0], "on"]  # the official CIDEr-D fails on a corpus without words
    with patch.object(overlap, "_WORD_PAIRS_AT_ONCE", word_pairs):
        assert_equals_official(references, dict(enumerate(caption for caption, _ in corpus)))


def test_outsized_images_score_officially_without_enlarging_the_rest():
    generator = random.Random(0)

    def caption(length):
        return " ".join(generator.choices(["a", "dog", "on", "grass"], k=length))

    references = {image: [caption(8), caption(9)] for image in range(200)}
    results = {image: caption(8) for image in references}
    results[0] = "dog " * 300  # more repeats than a byte can count
    references[0] += ["dog " * 280, *(caption(8) for _ in range(100))]
    references[1] += [caption(8) for _ in range(1000)]
    with patch.object(overlap, "occurrences", wraps=overlap.occurrences) as compared:
        assert_equals_official(references, results)
    tables = [len(ours) * theirs.numel() for (ours, theirs), _ in compared.call_args_list]
    assert max(tables) <= overlap._WORD_PAIRS_AT_ONCE


def test_references_without_any_words_score_zero():
    scores = score({1: ["."], 2: ["..."]}, {1: "a dog", 2: "a cat"})
    assert scores["ROUGE-L"] == scores["CIDEr-D"] == 0
    # BLEU is left with its smoothing: 1e-15 matches among 4, 2, 1e-9 and 1e-9 n-grams.
    assert scores["BLEU-4"] == pytest.approx((1e-60 / 8e-18) ** 0.25, rel=1e-6, abs=0)


def test_a_corpus_gives_one_image_the_score_it_has_among_the_others():
    results = {"dog": "a dog runs", "cats": "a cat on a bed", "bus": "a bus"}
    alone = score(REFERENCES, {"dog": results["dog"]}, corpus=REFERENCES)
    assert alone["CIDEr-D"] > 0
    assert dict(alone) == pytest.approx(score(REFERENCES, results).per_image["dog"])


def test_lists_score_as_dictionaries_do_and_a_lone_string_is_one_reference():
    results = {"dog": "a dog runs", "cats": "a cat on a bed", "bus": "a bus"}
    references = [REFERENCES[image] for image in results]
    assert score(references, list(results.values())) == score(REFERENCES, results)
    firsts = [captions[0] for captions in references]
    assert score(firsts, results.values()) == score([[x] for x in firsts], results.values())


def test_words_that_the_corpus_lacks_still_match():
    caption = "zebras graze beside giraffes"
    assert score({1: [caption]}, {1: caption}, corpus=REFERENCES)["CIDEr-D"] == pytest.approx(10)


def test_the_signature_follows_the_references_and_the_frequencies_only():
    results = {"dog": "a dog", "cats": "cats"}
    signature = score(REFERENCES, results).signature
    assert signature.startswith("tokenizer:ptb-3.4.1|references:2-")
    assert signature.endswith(f"|frequencies:references|version:{__version__}")
    assert score(REFERENCES, {"cats": "a bed", "dog": "grass"}).signature == signature
    assert score({**REFERENCES, "dog": ["A puppy."]}, results).signature != signature
    assert "frequencies:corpus-3-" in score(REFERENCES, results, corpus=REFERENCES).signature


def test_diagnostics_describe_the_tokens():
    scores = score(REFERENCES, {"dog": "A dog with a.", "cats": "a bus", "bus": "A bus!"})
    assert scores.diagnostics == (8 / 3, 2 / 3, 1 / 3)


@pytest.mark.parametrize(
    ("references", "results", "corpus", "message"),
    [
        (REFERENCES, {}, None, "no results"),
        (REFERENCES, {"dog": "a dog"}, None, "with one image"),
        (REFERENCES, {"dog": "a dog"}, {1: ["a dog"]}, "with one image"),
        (REFERENCES, {"dog": "a dog"}, {1: ["a"], 2: []}, "image 2 of the corpus has no"),
        (REFERENCES, {"dog": "a", "cow": "a"}, None, "'cow' has a result but is not among"),
        (REFERENCES, {"dog": ["a"], "bus": "a"}, None, "'dog': a result must be one string"),
        ({1: ["a"], 2: []}, {1: "a", 2: "a"}, None, "image 2 has no reference"),
        ([["a"], ["b"], ["c"]], ["a", "b"], None, "2 candidates and references for 3"),
        ([["a"], ["b"]], {0: "a", 1: "b"}, None, "both be dictionaries, or both lists"),
        (["a", "b"], [["a"], ["b"]], None, "image 0: a result must be one string"),
        (["a", "b"], "ab", None, "results must be a list"),
        (None, ["a", "b"], None, "without references, needs the photos"),
        ({1: ["a"], 2: [["a"]]}, {1: "a", 2: "a"}, None, "image 2: .* list of strings"),
    ],
)
def test_bad_input_is_explained(references, results, corpus, message):
    with pytest.raises(InputError, match=message):
        score(references, results, corpus=corpus)
