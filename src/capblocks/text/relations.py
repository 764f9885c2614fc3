"""The (subject, predicate, object) triplets that English captions state, by their syntax."""

from collections.abc import Iterable, Iterator
from typing import Any

from capblocks.errors import MissingExtraError, import_extra

Phrase = tuple[str, str, str]

_PARSER = "en_core_web_sm"
_SHARES_A_SUBJECT = "conj", "xcomp", "advcl"
_DESCRIBES_A_NOUN = "acl", "relcl"
_PLACES = "front", "top", "side", "middle", "edge"  # as in "in front of"


def parser() -> Any:
    try:
        return import_extra("spacy", extra="scene-graphs").load(_PARSER, exclude=["ner"])
    except OSError as error:
        raise MissingExtraError(
            f"reading captions' triplets needs a parser; run: python -m spacy download {_PARSER}"
        ) from error


def relations(sentence: Iterable[Any]) -> set[Phrase]:
    """Of a parsed caption, as lemmas: "Dogs are running in snow" gives (dog, run in, snow)."""
    return {
        (_lemma(subject), " ".join(words), _lemma(other))
        for token in sentence
        for subject in _nouns(_subjects(token) if _is_verb(token) else [token])
        for words, target in _complements(token)
        for other in _nouns([target])
        if words and not (subject.lower_ in _PLACES and words == ["of"])
    }


def _is_verb(token: Any) -> bool:
    return token.pos_ in ("VERB", "AUX")


def _lemma(token: Any) -> str:
    return token.lemma_.lower()


def _children(token: Any, *roles: str) -> list[Any]:
    return [child for child in token.children if child.dep_ in roles]


def _nouns(tokens: list[Any]) -> list[Any]:
    """With those that "and" joins to them."""
    joined = (x for token in tokens for x in (token, *token.conjuncts) if x.i >= token.i)
    return [token for token in joined if token.pos_ in ("NOUN", "PROPN")]


def _subjects(verb: Any) -> list[Any]:
    while not (own := _nouns(_children(verb, "nsubj", "nsubjpass"))):
        if verb.dep_ not in (*_DESCRIBES_A_NOUN, *_SHARES_A_SUBJECT):
            break
        if not _is_verb(verb := verb.head):
            return [verb]
    return own


def _complements(token: Any) -> Iterator[tuple[list[str], Any]]:
    """Each word that a verb or a noun leads to, with the words of the predicate between them."""
    words = []
    if token.pos_ == "VERB":
        words = [_lemma(word) for word in (token, *_children(token, "prt"))]
        yield from ((words, target) for target in _children(token, "dobj"))
    for link in _children(token, "prep", "agent", "advmod"):
        yield from _through(link, words)


def _through(link: Any, words: list[str]) -> Iterator[tuple[list[str], Any]]:
    words = [*words, link.lower_]
    for further in _children(link, "prep")[: len(words) < 4]:  # "next to", "out of"
        yield from _through(further, words)
    for target in _children(link, "pobj"):
        of = [word for word in _children(target, "prep") if word.lower_ == "of"]
        if of and target.lower_ in _PLACES and len(words) < 4:
            yield from _through(of[0], [*words, target.lower_])
        else:
            yield words, target
