import pickle

import numpy as np
import pytest
import torch

from capblocks import Vocabulary
from capblocks.tokens import BOS, EOS, PAD, UNK

VOCABULARY = Vocabulary(["a", "dog", "runs"])


def test_build_keeps_frequent_words_by_count_then_alphabet():
    captions = ["The dog, the cat.", ["the", "dog"], "A cat"]
    assert Vocabulary.build(captions, min_count=2).words == ("the", "cat", "dog")
    assert Vocabulary.build(reversed(captions), min_count=2).words == ("the", "cat", "dog")
    assert Vocabulary.build(["dog"] * 5 + ["cat"] * 4).words == ("dog",)


def test_words_are_numbered_after_the_special_tokens():
    assert len(VOCABULARY) == 7
    assert VOCABULARY.encode("A dog barks.") == [4, 5, UNK]
    assert VOCABULARY.encode(["dog", "runs"]) == [5, 6]
    assert VOCABULARY.ids(["runs", "barks", "a"]) == [6, 4]
    assert "dog" in VOCABULARY
    assert "barks" not in VOCABULARY


@pytest.mark.parametrize("form", [list, iter, np.array, torch.tensor])
def test_decode_stops_at_eos_and_skips_bos_and_padding(form):
    assert VOCABULARY.decode(form([BOS, 4, PAD, UNK, 6, EOS, 5, 99])) == "a <UNK> runs"


def test_each_unknown_word_of_the_references_gets_an_id_of_its_own():
    references = [["a cat", "a cow"], ["cat runs"]]
    assert VOCABULARY.encode_references(references) == [[[4, 7], [4, 8]], [[7, 6]]]
    assert "cat" not in VOCABULARY


def test_a_word_spelled_like_a_special_token_is_merely_unknown():
    words = ["a", "<EOS>", "<UNK>"]
    assert VOCABULARY.encode(words) == [4, UNK, UNK]
    assert VOCABULARY.encode_references([[words]]) == [[[4, 7, 8]]]
    assert Vocabulary.build([words], min_count=1).words == ("a",)


def test_vocabularies_are_equal_when_their_ids_are():
    assert pickle.loads(pickle.dumps(VOCABULARY)) == VOCABULARY
    assert Vocabulary(["dog", "a", "runs"]) != VOCABULARY


@pytest.mark.parametrize("words", [["dog", "dog"], ["<PAD>"]])
def test_repeated_and_reserved_words_are_refused(words):
    with pytest.raises(ValueError, match=words[0]):
        Vocabulary(words)


@pytest.mark.parametrize(
    "call",
    [Vocabulary, Vocabulary.build, VOCABULARY.ids, lambda x: VOCABULARY.encode_references([x])],
)
def test_a_lone_string_is_not_taken_letter_by_letter(call):
    with pytest.raises(TypeError, match="must be a list, got the string 'a dog'"):
        call("a dog")


@pytest.mark.parametrize("index", [7, -1])
def test_decode_refuses_an_id_of_another_vocabulary(index):
    with pytest.raises(ValueError, match=f"id {index}"):
        VOCABULARY.decode([index])


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_a_batch_decodes_to_lists_of_its_shape(form):
    assert VOCABULARY.decode(form([[[4, 5], [6, EOS]]])) == [["a dog", "runs"]]


def test_a_saved_vocabulary_cuts_and_writes_as_before(tmp_path):
    vocabulary = Vocabulary.build([text := "Zoë's dog (USA)!"], min_count=1)
    for _ in range(2):
        vocabulary.save(tmp_path / "words.json")
    loaded = Vocabulary.load(tmp_path / "words.json")
    assert (loaded, loaded.decode(loaded.encode(text))) == (vocabulary, text)
    (tmp_path / "mine.json").write_text('{"a": 0}')
    with pytest.raises(ValueError, match="is not a vocabulary"):
        vocabulary.save(tmp_path / "mine.json")


def test_a_saved_file_cannot_name_a_tokenizer_to_download():
    with pytest.raises(ValueError, match="no tokenizer 'some/model'"):
        Vocabulary.from_dict({"words": ["a"], "tokenizer": "some/model"})


def test_an_extended_vocabulary_keeps_its_ids_and_what_only_the_old_captions_showed():
    old = Vocabulary.build(["A dog in New York."], min_count=1)
    new = old.extended(["A cat in Oslo."], min_count=1)
    assert new.words == (*old.words, "cat", "oslo")
    assert new.decode(new.encode("a cat in new york")) == "A cat in New York."
