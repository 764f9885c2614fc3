import pytest
import spacy
from spacy.tokens import Doc

from capblocks.errors import MissingExtraError
from capblocks.text import relations as module
from capblocks.text.relations import parser, relations

# Each token as lemma/part of speech/role/its head's place, in the English parser's scheme.
PARSES = {
    "dog/NOUN/nsubj/2 be/AUX/aux/2 run/VERB/ROOT/2 in/ADP/prep/2 snow/NOUN/pobj/3": [
        "dog, run in, snow"
    ],
    "man/NOUN/nsubj/3 and/CCONJ/cc/0 boy/NOUN/conj/0 pick/VERB/ROOT/3 up/ADP/prt/3 "
    "ball/NOUN/dobj/3": ["man, pick up, ball", "boy, pick up, ball"],
    "girl/NOUN/ROOT/0 in/ADP/prep/0 hat/NOUN/pobj/1 who/PRON/nsubj/4 sit/VERB/relcl/0 "
    "and/CCONJ/cc/4 eat/VERB/conj/4 cake/NOUN/dobj/6": ["girl, in, hat", "girl, eat, cake"],
    "cat/NOUN/nsubj/1 be/AUX/ROOT/1 in/ADP/prep/1 front/NOUN/pobj/2 of/ADP/prep/3 "
    "door/NOUN/pobj/4": ["cat, in front of, door"],
    "man/NOUN/nsubj/1 stand/VERB/ROOT/1 next/ADV/advmod/1 to/ADP/prep/2 car/NOUN/pobj/3": [
        "man, stand next to, car"
    ],
    "he/PRON/nsubj/1 hold/VERB/ROOT/1 it/PRON/dobj/1": [],
}


@pytest.mark.parametrize("parse", PARSES, ids=range(len(PARSES)))
def test_each_construction_gives_its_triplets(parse):
    words, pos, deps, heads = map(list, zip(*(x.split("/") for x in parse.split()), strict=True))
    tags = {"lemmas": words, "pos": pos, "deps": deps, "heads": list(map(int, heads))}
    found = relations(Doc(spacy.blank("en").vocab, words, **tags))
    assert {", ".join(phrase) for phrase in found} == set(PARSES[parse])


def test_the_real_parser_gives_lemmas():
    pytest.importorskip("en_core_web_sm")
    found = relations(parser()("Two dogs are running through the snow."))
    assert found == {("dog", "run through", "snow")}


def test_a_missing_parser_is_explained(monkeypatch):
    monkeypatch.setattr(module, "_PARSER", "en_not_installed")
    with pytest.raises(MissingExtraError, match="python -m spacy download"):
        parser()
