import numpy as np
import pytest
import torch

from capblocks import TripletEncoder

WORDS = ["<PAD>", "man", "rides", "horse", "frisbee"]
MAN, RIDES, HORSE, FRISBEE = range(1, 5)
GLOVE = {"man": [0.01, 0.02, 0.03], "horse": [-0.03, 0.01, 0.02], "unused": [9.0, 9.0, 9.0]}


def encoder(**options):
    return TripletEncoder(len(WORDS), 8, heads=2, word_dim=3, dtype=torch.float64, **options)


def tells_apart(block, first, second):
    return not torch.allclose(*block(torch.tensor([first, second])).summary)


@pytest.mark.parametrize("ordered", [False, True])
def test_only_the_ordered_encoder_tells_subject_from_object(ordered):
    block = encoder(ordered=ordered)
    assert tells_apart(block, [[MAN, RIDES, HORSE]], [[HORSE, RIDES, MAN]]) == ordered


@pytest.mark.parametrize("aggregation", ["mean", "lstm"])
def test_only_the_lstm_depends_on_the_order_of_the_triplets(aggregation):
    block, scene = encoder(aggregation=aggregation), [[MAN, RIDES, HORSE], [MAN, RIDES, FRISBEE]]
    assert tells_apart(block, scene, scene[::-1]) == (aggregation == "lstm")


@pytest.mark.parametrize("aggregation", ["mean", "lstm"])
def test_a_batch_without_any_triplet_gives_zeros(aggregation):
    encoded = encoder(aggregation=aggregation)(torch.zeros(2, 0, 3, dtype=torch.long))
    assert encoded.summary.tolist() == [[0] * 8] * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "container",
    [list, np.array, lambda v: np.broadcast_to(v, 3), lambda v: torch.from_numpy(np.array(v))],
    ids=["list", "array", "read-only-array", "tensor"],
)
def test_pretrained_vectors_are_loaded_and_stay_trainable(container):
    block = encoder()
    assert block.load_word_vectors(WORDS, {word: container(v) for word, v in GLOVE.items()}) == 2
    assert block.embedding.weight[[MAN, HORSE]].tolist() == [GLOVE["man"], GLOVE["horse"]]
    assert block.embedding.weight.requires_grad


def test_words_without_a_vector_keep_their_direction_at_the_scale_of_the_others():
    block = encoder()
    table, before = block.embedding.weight, block.embedding.weight.detach().clone()
    block.load_word_vectors(WORDS, GLOVE)
    scale = table[[MAN, HORSE]].square().mean().sqrt() / before.square().mean().sqrt()
    torch.testing.assert_close(table[[RIDES, FRISBEE]], scale * before[[RIDES, FRISBEE]])


def test_vectors_for_none_of_the_words_change_nothing():
    block = encoder()
    before = block.embedding.weight.detach().clone()
    assert block.load_word_vectors(WORDS, {"unused": GLOVE["unused"]}) == 0
    assert torch.equal(block.embedding.weight, before)


@pytest.mark.parametrize(
    ("words", "vectors", "message"),
    [
        (WORDS[1:], GLOVE, "words must name all 5 ids, got 4"),
        (WORDS, GLOVE | {"horse": [1.0]}, r"vectors\['horse'\] must have shape \[3\], got \[1\]"),
    ],
)
def test_words_or_vectors_that_do_not_fit_are_refused(words, vectors, message):
    with pytest.raises(ValueError, match=message):
        encoder().load_word_vectors(words, vectors)


def test_an_unknown_aggregation_is_refused():
    with pytest.raises(ValueError, match=r"aggregation must be .*, got 'max'"):
        encoder(aggregation="max")
