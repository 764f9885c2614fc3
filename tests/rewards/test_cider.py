import json
import math
from collections import Counter, defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capblocks import CiderDReward, Vocabulary
from capblocks.text import tokenize
from capblocks.tokens import EOS, PAD, UNK

REFERENCES = [[[4, 5, 6, 7], [4, 5, 8]], [[9, 10, 11, 12, 13]], [[4, 10, 6], [14], [5, 6, 7, 4]]]


def ngrams(caption, n):
    return Counter(tuple(caption[i : i + n]) for i in range(len(caption) - n + 1))


def plain_cider(candidate, references, corpus, eos=EOS):
    candidate = candidate[: candidate.index(eos) + 1] if eos in candidate else candidate
    total = 0.0
    for n in 1, 2, 3, 4:
        documents = Counter(
            gram for image in corpus for gram in {g for x in image for g in ngrams([*x, eos], n)}
        )
        ours, *others = (
            {g: k * math.log(len(corpus) / max(1, documents[g])) for g, k in ngrams(x, n).items()}
            for x in [candidate, *([*reference, eos] for reference in references)]
        )
        for reference, theirs in zip(references, others, strict=True):
            dot = sum(min(ours.get(gram, 0), weight) * weight for gram, weight in theirs.items())
            norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
            gap = len(candidate) - len(reference) - 1
            total += dot / (norms or 1) * math.exp(-(gap**2) / 72)
    return 10 * total / 4 / len(references)


def padded(captions):
    length = max(map(len, captions))
    return torch.tensor([caption + [PAD] * (length - len(caption)) for caption in captions])


def score(reward, caption, image=0):
    return reward(torch.tensor([[caption]]), torch.tensor([image])).item()


@pytest.mark.parametrize("results", ["ersan_results.json", "magic_results.json"])
def test_matches_pycocoevalcap_on_real_captions(real_data, results):
    oracle = pytest.importorskip("pycocoevalcap.cider.cider").Cider()
    rows = json.loads((real_data / "coco" / results).read_text())[:1000]
    candidates = {int(row["image_id"]): tokenize(row["caption"]) for row in rows}
    coco = json.loads((real_data / "coco" / "karpathy_test_references.json").read_text())
    texts = defaultdict(list)
    for row in coco["annotations"]:
        texts[int(row["image_id"])].append(row["caption"])
    references = [[tokenize(text) for text in texts[image]] for image in candidates]
    _, expected = oracle.compute_score(
        {i: [" ".join([*words, "EOS"]) for words in each] for i, each in enumerate(references)},
        {i: [" ".join([*words, "EOS"])] for i, words in enumerate(candidates.values())},
    )

    # The references' rare words stay outside the vocabulary, as they do in training.
    vocabulary = Vocabulary.build(candidates.values(), min_count=1)
    reward = CiderDReward(vocabulary.encode_references(references), eos=EOS)
    tokens = padded([[*vocabulary.encode(words), EOS] for words in candidates.values()])
    actual = reward(tokens[:, None], torch.arange(len(tokens)))[:, 0]
    assert actual.tolist() == pytest.approx(expected.tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("eos", "words"),
    [(EOS, [4, 5, 6]), (0, [1, 2]), (9, [0, 1, 3]), (EOS, [7, 65_543, 2**32 + 7, 2**45])],
    ids=["few words", "eos is 0", "0 is a word", "huge ids"],
)
@given(data=st.data())
def test_matches_a_plain_implementation_on_any_corpus(eos, words, data):
    images = st.lists(st.lists(st.sampled_from(words), max_size=7), min_size=1, max_size=4)
    corpora = st.lists(images, min_size=2, max_size=5)
    references, corpus = data.draw(corpora), data.draw(st.none() | corpora)
    index = data.draw(st.lists(st.sampled_from(range(len(references))), min_size=1, max_size=3))
    length = data.draw(st.integers(1, 9))
    caption = st.lists(st.sampled_from([*words, eos, 2**50]), min_size=length, max_size=length)
    tokens = [[data.draw(caption), (references[i][0] + [eos] * length)[:length]] for i in index]
    actual = CiderDReward(references, eos, corpus=corpus)(torch.tensor(tokens), torch.tensor(index))
    for i, candidates, scores in zip(index, tokens, actual.tolist(), strict=True):
        expected = [plain_cider(x, references[i], corpus or references, eos) for x in candidates]
        assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("theirs", [254, 255, 300])
@pytest.mark.parametrize("ours", [254, 255, 256, 300])
def test_references_stay_whole_and_counts_do_not_overflow(ours, theirs):
    references, candidate = [[[4] * theirs], [[5]]], [4] * ours + [EOS]
    expected = plain_cider(candidate, references[0], references)
    assert score(CiderDReward(references, EOS), candidate) == pytest.approx(expected, abs=1e-6)


def test_one_image_is_an_error_unless_a_corpus_gives_the_statistics():
    with pytest.raises(ValueError, match="with one image every caption scores 0"):
        CiderDReward(REFERENCES[1:2], EOS)
    reward = CiderDReward(REFERENCES[1:2], EOS, corpus=REFERENCES)
    assert score(reward, [9, 10, 11, 12, 13, EOS]) == pytest.approx(10)


def test_a_score_does_not_depend_on_the_rest_of_the_batch():
    reward, caption = CiderDReward(REFERENCES, EOS), [4, 5, 6, EOS]
    crowd = reward(torch.tensor(caption).expand(4, 3, 4), torch.tensor([0, 2, 0, 1]))
    assert crowd[::2].flatten().tolist() == [score(reward, caption)] * 6


def test_the_table_comes_from_the_references_and_is_never_saved():
    renumber = {word: 40 - word for word in range(4, 15)}
    renumbered = [[[renumber[w] for w in caption] for caption in image] for image in REFERENCES]
    reward = CiderDReward(REFERENCES, EOS)
    assert score(CiderDReward(renumbered, EOS), [36, 35, EOS]) == score(reward, [4, 5, EOS]) > 0
    assert not reward.state_dict()


def test_eos_counts_so_a_caption_cut_off_or_dangling_earns_less():
    reward, words = CiderDReward(REFERENCES, EOS), REFERENCES[1][0]
    assert score(reward, [*words, EOS], 1) == pytest.approx(10)
    assert score(reward, words, 1) < 9.5
    assert score(reward, [*words, 4, EOS], 1) < 9.5


def test_what_follows_the_first_eos_is_ignored():
    reward = CiderDReward(REFERENCES, EOS)
    assert score(reward, [4, 5, EOS, 6, 7, EOS, -9]) == score(reward, [4, 5, EOS])


@pytest.mark.parametrize("offset", [65_000, 65_520, 2**20, 2**61])
def test_the_size_of_the_ids_makes_no_difference(offset):
    shifted = [[[word + offset for word in words] for words in image] for image in REFERENCES]
    expected = score(CiderDReward(REFERENCES, EOS), [4, 5, 6, 99, EOS])
    words = [word + offset for word in (4, 5, 6, 99)]
    assert score(CiderDReward(shifted, EOS), [*words, EOS]) == expected > 0


def test_unk_matches_nothing():
    vocabulary, texts = Vocabulary(["a", "runs"]), [["a zebra runs"], ["a"]]
    lossy = [[vocabulary.encode(text) for text in image] for image in texts]
    for reward in (
        CiderDReward(vocabulary.encode_references(texts), EOS),
        CiderDReward(lossy, EOS, unk=UNK),
    ):
        assert score(reward, [4, UNK, 5, EOS]) == score(reward, [4, 99, 5, EOS]) < 5


def test_casting_an_enclosing_model_to_half_precision_changes_nothing():
    expected = score(CiderDReward(REFERENCES, EOS), [4, 5, 6, EOS])
    assert score(CiderDReward(REFERENCES, EOS).half(), [4, 5, 6, EOS]) == expected


def test_follows_the_tokens_to_their_device_and_never_reads_a_value():
    tokens = torch.empty(2, 3, 6, dtype=torch.long, device="meta")
    scores = CiderDReward(REFERENCES, EOS)(tokens, torch.tensor([0, 2]))
    assert (scores.shape, scores.device.type) == ((2, 3), "meta")


def test_compiles_to_one_graph():
    reward = CiderDReward(REFERENCES, EOS, unk=UNK)
    arguments = torch.tensor([[[4, 5, 6, EOS], [14, EOS, 0, 0]]] * 2), torch.tensor([0, 2])
    compiled = torch.compile(reward, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*arguments), reward(*arguments))


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ([], "there are no images"),
        ([[[4]], []], "image 1 has none"),
        ([[[4]], [[5, EOS]]], "without EOS"),
        ([[[4]], [[-1]]], "must not be negative"),
    ],
)
def test_impossible_references_are_refused(references, message):
    with pytest.raises(ValueError, match=message):
        CiderDReward(references, EOS)


@pytest.mark.parametrize(
    ("tokens", "index", "error", "message"),
    [
        ([[4]], [0], ValueError, r"tokens must have shape \[B, G, T\]"),
        ([[[4]]], [0, 1], ValueError, r"image_index must have shape \[1\]"),
        ([[[4.0]]], [0], TypeError, "integer ids"),
        ([[[4]]], [3], IndexError, "from 0 to 2, got 3"),
        ([[[4]]], [-1], IndexError, "from 0 to 2, got -1"),
    ],
)
def test_wrong_arguments_are_named(tokens, index, error, message):
    with pytest.raises(error, match=message):
        CiderDReward(REFERENCES, EOS)(torch.tensor(tokens), torch.tensor(index))
