import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from capblocks import CiderDReward, Vocabulary
from capblocks.data.examples import collate_captions
from capblocks.errors import InputError
from capblocks.metrics import CiderD, score
from capblocks.text import tokenize

CORPUS = [
    ["A dog runs on the grass.", "A brown dog plays with a ball."],
    ["Two cats sleep on a bed."],
    ["A man with a red bus.", "The bus is on the street."],
]
CANDIDATES = ["A Dog Runs On The Grass", "two zebras sleep on a bed", ""]


def official(candidates, references):
    def cut(texts):
        return [" ".join(tokenize(text)) for text in texts]

    ours = {n: cut([text]) for n, text in enumerate(candidates)}
    return Cider().compute_score(dict(enumerate(map(cut, references))), ours)[1]


def test_real_captions_score_officially_in_any_batches(coco_references, coco_results):
    images = list(coco_results["magic"])[:400]
    references = [coco_references[image] for image in images]
    cider = CiderD(references)
    magic, ersan = ([results[image] for image in images] for results in coco_results.values())
    expected = np.stack([official(texts, references) for texts in (magic, ersan)])
    assert cider(magic + ersan, references * 2).tolist() == pytest.approx(
        expected.ravel(), abs=1e-6
    )
    assert cider(ersan[7:8], references[7:8]).item() == pytest.approx(expected[1, 7], abs=1e-6)


captions = st.lists(st.sampled_from(["a", "dog", "on", "zebra", "Gnu."]), max_size=20).map(" ".join)


@given(st.lists(st.tuples(captions, st.lists(captions, min_size=1, max_size=3)), min_size=1))
def test_references_beyond_the_corpus_score_as_the_metric_does(pairs):
    candidates, references = map(list, zip(*pairs * 2, strict=True))
    expected = score(references, candidates, corpus=CORPUS).per_image.values()
    found = CiderD(CORPUS)(candidates, references)
    assert found.tolist() == pytest.approx([row["CIDEr-D"] for row in expected], abs=1e-6)


def test_counting_endings_equals_the_reward_for_tokens():
    texts, vocabulary = ["a dog plays with a", "a dog plays with a ball"], Vocabulary([])
    vocabulary = vocabulary.extended([text for each in CORPUS for text in each], min_count=1)
    tokens = collate_captions([list(map(vocabulary.encode, texts))])
    expected = CiderDReward(vocabulary.encode_references(CORPUS))(tokens, torch.tensor([0]))[0]
    torch.testing.assert_close(CiderD(CORPUS, count_endings=True)(texts, CORPUS[:1] * 2), expected)


def test_the_script_of_the_corpus_chooses_the_tokenizer():
    corpus = [["一只灰猫在睡觉。"], ["两只狗在草地上。"]]
    assert CiderD(corpus)(["一只灰猫在睡觉"], corpus[:1]).item() == pytest.approx(10)


def test_other_containers_give_the_same_scores():
    firsts = [texts[0] for texts in CORPUS]
    expected = CiderD([[text] for text in firsts])(CANDIDATES, [[text] for text in firsts])
    assert CiderD(dict(enumerate(firsts)))(np.array(CANDIDATES), firsts).equal(expected)
    assert CiderD(iter(firsts))(tuple(CANDIDATES), np.array(firsts)[:, None]).equal(expected)
    assert CiderD(firsts)([], []).shape == (0,)


@pytest.mark.parametrize(
    "options", [{}, {"count_endings": True}, {"tokenizer": "spaces"}, {"tokenizer": list}]
)
def test_it_pickles_saves_and_loads(options, tmp_path):
    cider, path = CiderD(CORPUS, **options), tmp_path / "cider.json"
    cider.save(path)
    cider.save(path)
    function = list if options.get("tokenizer") is list else None
    for copy in pickle.loads(pickle.dumps(cider)), CiderD.load(path, tokenizer=function):
        assert copy(CANDIDATES, CORPUS).equal(cider(CANDIDATES, CORPUS))
    with pytest.raises(InputError, match="saved with a function, and only then"):
        CiderD.load(path, tokenizer=None if function else list)


def test_saving_replaces_no_other_file(tmp_path):
    (path := tmp_path / "captions.json").write_text("[1]")
    with pytest.raises(InputError, match="is not a CIDEr-D scorer"):
        CiderD(CORPUS).save(path)


@pytest.mark.parametrize(
    ("candidates", "references", "message"),
    [
        ("a dog", CORPUS, "candidates must be a list"),
        ([["a dog"]], CORPUS[:1], "candidate 0 must be one string"),
        (torch.ones(1, 3), CORPUS[:1], "candidate 0 must be one string"),
        (["a dog"], CORPUS, "1 candidates and references for 3"),
        (["a", "b"], [["a"], []], "candidate 1 has no reference"),
        (["a"], [[[4, 5]]], "candidate 0: references must be a list of strings"),
        (["a"], [None], "candidate 0: references must be a list of strings"),
    ],
)
def test_bad_input_is_explained(candidates, references, message):
    with pytest.raises(InputError, match=message):
        CiderD(CORPUS)(candidates, references)


def test_the_reward_for_tokens_sends_strings_here():
    with pytest.raises(TypeError, match=r"capblocks\.metrics\.CiderD"):
        CiderDReward(CORPUS)
    with pytest.raises(TypeError, match=r"capblocks\.metrics\.CiderD"):
        CiderDReward([[[4]], [[5]]])(["a dog"], torch.tensor([0]))
