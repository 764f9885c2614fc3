"""From examples to captions, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from capblocks.data.examples import Example, collate_inputs, region_width
from capblocks.data.prefetch import prefetched, wants_static_shapes
from capblocks.decoding.beam import beam_search
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.modes import evaluating
from capblocks.decoding.protocol import Decoded, a_weight_of
from capblocks.decoding.stepwise import greedy
from capblocks.hardware import autocast
from capblocks.inference.decoding import Decoding
from capblocks.inference.loading import feature_dim_of, vocabulary_of
from capblocks.ops.trees import map_tensors
from capblocks.settings import Count, check_value
from capblocks.tuned.replay import CudaGraphed


class ScoredCaption(NamedTuple):
    """A caption, and its log-probability divided by its length to the power of the penalty."""

    text: str
    score: float


def generate(
    model: Any, examples: Iterable[Example], options: Decoding
) -> Iterator[tuple[Any, str]]:
    """Each example's id and caption, decoded in batches and in eval mode."""
    return BatchDecoder().captions(model, examples, options)


class BatchDecoder:
    """Decodes batches of examples. On a GPU it replays graphs, and keeps them between calls."""

    def __init__(self) -> None:
        self.decode = CudaGraphed(_decode, name="decoding")

    def captions(
        self, model: Any, examples: Iterable[Example], options: Decoding
    ) -> Iterator[tuple[Any, str]]:
        return ((image, best.text) for image, (best,) in self.ranked(model, examples, options, 1))

    def ranked(
        self, model: Any, examples: Iterable[Example], options: Decoding, n_best: int
    ) -> Iterator[tuple[Any, list[ScoredCaption]]]:
        check_value("n_best", Count, n_best)
        vocabulary = vocabulary_of(model)
        for batch, decoded in self.batches(model, examples, options, n_best=n_best):
            found = zip(decoded.tokens.tolist(), decoded.scores.tolist(), strict=True)
            for example, (captions, scores) in zip(batch, found, strict=True):
                texts = (options.text(vocabulary, tokens) for tokens in captions)
                best, *others = map(ScoredCaption, texts, scores)
                yield example.id, [best, *(other for other in others if other.text)]

    def batches(
        self,
        model: Any,
        examples: Iterable[Example],
        given: Decoding,
        *,
        n_best: int = 1,
        return_attention: bool = False,
    ) -> Iterator[tuple[list[Example], Decoded]]:
        options, weight, batches = given.for_model(model), a_weight_of(model), deque[list]()
        rules = Constraints(**options.constraints(vocabulary_of(model)))
        how = rules, max(options.beams, n_best), n_best, options.length_penalty, return_attention
        collate = partial(collate_inputs, buckets=wants_static_shapes(weight.device))

        def jobs(remaining: Iterator[Example]) -> Iterator[Callable[[], Any]]:
            while batch := list(islice(remaining, options.batch_size)):
                batches.append(batch)
                width = region_width(batch[0].features) and feature_dim_of(model)
                yield partial(collate, batch, width, getattr(model, "triplet_vocabulary", None))

        for inputs in prefetched(jobs(iter(examples)), weight.device):
            inputs = map_tensors(lambda x: x.to(weight) if x.is_floating_point() else x, inputs)
            with evaluating(model), autocast(weight.device, options.precision):
                decoded = self.decode(model, inputs, *how)
            yield batches.popleft(), decoded


def _decode(
    model: Any, inputs: Any, rules: Constraints, beams: int, n_best: int, alpha: float, shows: bool
) -> Decoded:
    if beams > 1:
        return beam_search(
            model, inputs, beams, rules, n_best=n_best, length_penalty=alpha, return_attention=shows
        )
    decoded = greedy(model, inputs, rules, return_attention=shows)
    return decoded._replace(scores=decoded.scores / decoded.mask.sum(-1).float() ** alpha)
