"""From raw captions to the scores of the COCO evaluation."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any, TypeVar

from capblocks.errors import InputError
from capblocks.metrics.bleu import bleu_tallies
from capblocks.metrics.diagnostics import diagnose
from capblocks.metrics.meteor import meteor_tally
from capblocks.metrics.overlap import overlap
from capblocks.metrics.rouge import rouge_l
from capblocks.metrics.scores import Scores
from capblocks.metrics.signature import signature
from capblocks.metrics.spice import spice_tally
from capblocks.metrics.tally import Tally
from capblocks.text.scripts import Split, named_tokenizer, suited_tokenizer

Key = TypeVar("Key", bound=Hashable)
Words = list[str]


def score(
    references: Mapping[Key, Sequence[str]],
    results: Mapping[Key, str],
    *,
    corpus: Mapping[Any, Sequence[str]] | None = None,
    tokenizer: str | Split = "auto",
    meteor: bool = False,
    spice: bool = False,
    java_timeout: float = 3600,
) -> Scores:
    """BLEU-1 to BLEU-4, ROUGE-L and CIDEr-D of raw captions, over the images that have a result.

    Args:
        references: Each image's reference captions.
        results: One generated caption for each image to be scored. It may be empty.
        corpus: References to take CIDEr-D's n-gram frequencies from, in place of those of the
            scored images. Scoring a single image needs it.
        tokenizer: ``"ptb"``, the official one; ``"unicode"``, which cuts scripts without spaces
            into characters; ``"spaces"``, for text that is already cut; or a function from a text
            to its words. By default it is ``"ptb"`` if that can cut the references into words.
        meteor: Add METEOR, which needs Java and the ``java`` extra.
        spice: Add SPICE, which needs those and Stanford CoreNLP's models.
        java_timeout: The seconds that each of these two may take.

    >>> references = {1: ["A dog runs on the grass."], 2: ["Two cats sleep.", "Cats on a bed."]}
    >>> scores = score(references, {1: "a dog runs on grass", 2: "two cats on a bed"})
    >>> round(scores["BLEU-4"], 3), round(scores.per_image[1]["ROUGE-L"], 3)
    (0.735, 0.894)
    """
    _check(references, results, corpus)
    if tokenizer == "auto":
        tokenizer = suited_tokenizer(text for image in results for text in references[image])
    split = named_tokenizer(tokenizer) if isinstance(tokenizer, str) else _checked(tokenizer)
    candidates = [split(caption) for caption in results.values()]
    truths = [list(map(split, references[image])) for image in results]
    documents = None if corpus is None else [list(map(split, c)) for c in corpus.values()]
    tallies = _ngram_metrics(candidates, truths, documents)
    if meteor:
        tallies["METEOR"] = meteor_tally(candidates, truths, timeout=java_timeout)
    if spice:
        tallies["SPICE"] = spice_tally(candidates, truths, timeout=java_timeout)
    return Scores(
        tallies,
        images=list(results),
        signature=signature(truths, documents, tokenizer),
        diagnostics=diagnose(candidates),
    )


def _checked(tokenizer: Split) -> Split:
    def split(text: str) -> Words:
        # As sacrebleu's tokenizers do, it may give one text with spaces between the words.
        words = cut if isinstance(cut := tokenizer(text), str) else list(cut)
        if isinstance(cut, Mapping) or not all(isinstance(word, str) for word in words):
            raise InputError(f"the tokenizer must give a text's words, got {cut!r:.80}")
        return (words if isinstance(words, str) else " ".join(words)).split()

    return split


def _ngram_metrics(
    candidates: list[Words], references: list[list[Words]], corpus: list[list[Words]] | None
) -> dict[str, Tally]:
    id_of = defaultdict[str, int](count().__next__).__getitem__

    def encode(captions: list[Words]) -> list[list[int]]:
        return [list(map(id_of, words)) for words in captions]

    ours, theirs = encode(candidates), list(map(encode, references))
    cider, matches = overlap(ours, theirs, theirs if corpus is None else list(map(encode, corpus)))
    return {
        **bleu_tallies(ours, theirs, matches),
        "ROUGE-L": Tally.mean_of(list(map(rouge_l, ours, theirs))),
        "CIDEr-D": Tally.mean_of(cider),
    }


def _check(
    references: Mapping[Key, Sequence[str]],
    results: Mapping[Key, str],
    corpus: Mapping[Any, Sequence[str]] | None,
) -> None:
    if not results:
        raise InputError("there are no results to score")
    for image, caption in results.items():
        if not isinstance(caption, str):
            raise InputError(f"image {image!r}: a result must be one string, got {caption!r}")
        if image not in references:
            raise InputError(f"image {image!r} has a result but is not among the references")
        _check_captions(references[image], f"image {image!r}")
    for image, captions in (corpus or {}).items():
        _check_captions(captions, f"image {image!r} of the corpus")
    if len(results if corpus is None else corpus) < 2:
        raise InputError(
            "CIDEr-D weighs an n-gram by the share of images that lack it, so with one image even "
            "a perfect caption scores 0; supply a corpus of at least two images' references"
        )


def _check_captions(captions: Sequence[str], where: str) -> None:
    if not len(captions):
        raise InputError(f"{where} has no reference captions")
    # A bare string would pass for a list of one-letter captions.
    if isinstance(captions, str) or not all(isinstance(caption, str) for caption in captions):
        raise InputError(f"{where}: references must be a list of strings, got {captions!r:.80}")
