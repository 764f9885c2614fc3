"""METEOR 1.5 (Denkowski and Lavie, 2014), through pycocoevalcap's jar.

The jar aligns the words and counts the matches. The formula over those counts is applied here,
which takes one run of Java with no dialogue to hang in, and lets the bootstrap resample them.
"""

from collections.abc import Sequence

import numpy as np

from capblocks.metrics.java import JavaError, find_jar, run_jar
from capblocks.metrics.tally import Floats, Tally

# The jar's parameters for English.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# The columns that the jar prints. Pairs are (candidate, reference).
_LENGTHS, _FUNCTION_WORDS = slice(0, 2), slice(2, 4)
_MATCHES = slice(4, 20)  # for each stage, a pair for content words and a pair for function words
_CHUNKS, _MATCHED = 20, slice(21, 23)
_COLUMNS = 23

_SEPARATOR = "|||"


def meteor_tally(
    candidates: Sequence[Sequence[str]],
    references: Sequence[Sequence[Sequence[str]]],
    *,
    timeout: float,
) -> Tally:
    """METEOR of tokenized captions."""
    jar = find_jar("meteor", "meteor-1.5.jar")
    requests = "".join(map(_request, candidates, references))
    arguments = ["-", "-", "-stdio", "-l", "en", "-norm"]
    output = run_jar(jar, arguments, memory="2G", timeout=timeout, stdin=requests)
    try:
        statistics = np.array(output.split(), np.float64).reshape(len(candidates), _COLUMNS)
    except ValueError as error:
        raise JavaError(f"{jar.name} didn't score every image: {output[-500:]!r}") from error
    # A caption that matches whole and in one piece adds nothing to the fragmentation penalty.
    whole = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(1)
    statistics[whole & (statistics[:, _CHUNKS] == 1), _CHUNKS] = 0
    return Tally(statistics, _formula)


def _request(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> str:
    """One image's line. Tokens hold no whitespace, so only the separator could break it up."""
    captions = (" ".join(words).replace(_SEPARATOR, "") for words in (*references, candidate))
    return f" {_SEPARATOR} ".join(["SCORE", *captions]) + "\n"


def _formula(totals: Floats) -> Floats:
    matches = totals[..., _MATCHES].reshape(*totals.shape[:-1], len(_STAGE_WEIGHTS), 2, 2)
    credit = np.einsum("...sck,s,c->k...", matches, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    function_words = totals[..., _FUNCTION_WORDS]
    lengths = _DELTA * (totals[..., _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    with np.errstate(invalid="ignore"):  # with no match these are 0 / 0, and the score is 0
        precision, recall = credit / np.moveaxis(lengths, -1, 0)
        f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = totals[..., _CHUNKS] / totals[..., _MATCHED].mean(-1)
    return np.nan_to_num(f_mean * (1 - _GAMMA * fragmentation**_BETA))
