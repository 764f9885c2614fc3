"""From raw captions to the scores of the COCO evaluation."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, count
from typing import Any, TypeVar

from capblocks.errors import InputError
from capblocks.metrics.bleu import bleu_tallies
from capblocks.metrics.diagnostics import diagnose
from capblocks.metrics.frequencies import DocumentFrequencies
from capblocks.metrics.image_text import ImageTextScore
from capblocks.metrics.meteor import meteor_tally
from capblocks.metrics.overlap import Overlap
from capblocks.metrics.references import Captions
from capblocks.metrics.rouge import rouge_l
from capblocks.metrics.scores import Scores
from capblocks.metrics.signature import signature
from capblocks.metrics.spice import spice_tally
from capblocks.metrics.tally import Tally
from capblocks.metrics.texts import checked_references, listed
from capblocks.text.scripts import Split, splitter, suited_tokenizer

Key = TypeVar("Key", bound=Hashable)
Words = list[str]


def score(
    references: Mapping[Key, Sequence[str]] | Sequence[Sequence[str]] | None,
    results: Mapping[Key, str] | Sequence[str],
    *,
    corpus: Mapping[Any, Sequence[str]] | Sequence[Sequence[str]] | None = None,
    tokenizer: str | Split = "auto",
    photos: Mapping[Key, Any] | Sequence[Any] | None = None,
    judge: ImageTextScore | None = None,
    meteor: bool = False,
    spice: bool = False,
    java_timeout: float = 3600,
) -> Scores:
    """BLEU-1 to BLEU-4, ROUGE-L and CIDEr-D of raw captions, over the images that have a result.

    Give dictionaries by image, or lists in one order.

    Args:
        references: Each image's reference captions, or ``None`` to score by the photos alone.
        results: One generated caption for each image to be scored. It may be empty.
        corpus: References to take CIDEr-D's n-gram frequencies from, in place of those of the
            scored images. Scoring a single image needs it.
        tokenizer: ``"ptb"``, the official one; ``"unicode"``, which cuts scripts without spaces
            into characters; ``"spaces"``, for text that is already cut; or a function from a text
            to its words. By default it is ``"ptb"`` if that can cut the references into words.
        photos: Adds ``ImageText``, the :class:`ImageTextScore`, and ``RefImageText``, the same
            with references.
        judge: What scores the photos, in place of the default model.
        meteor: Add METEOR, which needs Java and the ``java`` extra.
        spice: Add SPICE, which needs those and Stanford CoreNLP's models.
        java_timeout: The seconds that each of these two may take.

    >>> references = {1: ["A dog runs on the grass."], 2: ["Two cats sleep.", "Cats on a bed."]}
    >>> scores = score(references, {1: "a dog runs on grass", 2: "two cats on a bed"})
    >>> round(scores["BLEU-4"], 3), round(scores.per_image[1]["ROUGE-L"], 3)
    (0.735, 0.894)
    """
    by_image = _by_image("results", results)
    texts = _checked_results(by_image)
    if photos is None and (references is None or judge is not None):
        raise InputError("scoring with a judge, or without references, needs the photos")
    if references is None and (meteor or spice or corpus is not None):
        raise InputError("METEOR, SPICE and a corpus serve only for scoring against references")
    written = None if references is None else _references_of(references, results, by_image)
    photos = None if photos is None else _in_order("photos", photos, results, by_image)
    if tokenizer == "auto":
        tokenizer = suited_tokenizer(chain.from_iterable(written or [texts]))
    split = splitter(tokenizer)
    candidates, tallies = list(map(split, texts)), {}
    truths = documents = None
    if written is not None:
        truths = [list(map(split, captions)) for captions in written]
        if corpus is not None:
            documents = [list(map(split, captions)) for captions in _corpus(corpus)]
        tallies = _ngram_metrics(candidates, truths, documents)
        if meteor:
            tallies["METEOR"] = meteor_tally(candidates, truths, timeout=java_timeout)
        if spice:
            tallies["SPICE"] = spice_tally(candidates, truths, timeout=java_timeout)
    if photos is not None:
        judge = judge or ImageTextScore()
        tallies["ImageText"] = Tally.mean_of(judge(texts, photos).tolist())
        if written is not None:
            both = judge.with_references(texts, photos, written)
            tallies["RefImageText"] = Tally.mean_of(both.tolist())
    return Scores.of(
        tallies,
        images=list(by_image),
        signature=signature(truths, documents, tokenizer, judge),
        diagnostics=diagnose(candidates),
    )


def _ngram_metrics(
    candidates: list[Words], references: list[list[Words]], corpus: list[list[Words]] | None
) -> dict[str, Tally]:
    if len(references if corpus is None else corpus) < 2:
        raise InputError(
            "CIDEr-D weighs an n-gram by the share of images that lack it, so with one image even "
            "a perfect caption scores 0; supply a corpus of at least two images' references"
        )
    id_of = defaultdict[str, int](count().__next__).__getitem__

    def encode(captions: list[Words]) -> list[list[int]]:
        return [list(map(id_of, words)) for words in captions]

    ours, theirs = encode(candidates), list(map(encode, references))
    documents = Captions(theirs if corpus is None else list(map(encode, corpus)))
    overlap = Overlap(ours, theirs)
    return {
        **bleu_tallies(ours, theirs, overlap.matches()),
        "ROUGE-L": Tally.mean_of(list(map(rouge_l, ours, theirs))),
        "CIDEr-D": Tally.mean_of(overlap.cider(DocumentFrequencies(documents))),
    }


def _by_image(name: str, values: Any, count: int | None = None) -> Mapping[Any, Any]:
    return values if isinstance(values, Mapping) else dict(enumerate(listed(name, values, count)))


def _checked_results(results: Mapping[Any, Any]) -> list[str]:
    if not results:
        raise InputError("there are no results to score")
    for image, caption in results.items():
        if not isinstance(caption, str):
            raise InputError(f"image {image!r}: a result must be one string, got {caption!r}")
    return list(results.values())


def _in_order(name: str, values: Any, results: Any, images: Collection[Any]) -> list[Any]:
    """The value of each image that has a result."""
    if isinstance(values, Mapping) != isinstance(results, Mapping):
        raise InputError(f"the {name} and the results must both be dictionaries, or both lists")
    values = _by_image(name, values, len(images))
    for image in images:
        if image not in values:
            raise InputError(f"image {image!r} has a result but is not among the {name}")
    return [values[image] for image in images]


def _references_of(references: Any, results: Any, images: Collection[Any]) -> list[Sequence[str]]:
    pairs = zip(images, _in_order("references", references, results, images), strict=True)
    return [checked_references(captions, f"image {image!r}") for image, captions in pairs]


def _corpus(corpus: Any) -> list[Sequence[str]]:
    pairs = _by_image("corpus", corpus).items()
    return [checked_references(texts, f"image {image!r} of the corpus") for image, texts in pairs]
