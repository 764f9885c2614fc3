"""Writing tokens out as a corpus wrote them: capitals, contractions, spaces and punctuation.

A model spends no step on these, and its score can't depend on them. Each is a choice among what the
corpus shows: a general habit, overruled in those contexts where the corpus does otherwise.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from operator import eq, itemgetter

import regex

from capblocks.text.scripts import is_unspaced, tokenize_unicode, unicode_spans

Context = tuple[str, ...]

# Which parts of a context each rule looks at, the most general first.
# For a gap: the two tokens before it, the two after, and whether it is at the caption's edge.
_GAP_RULES = (2, 4), (1, 4), (1, 2), (0, 1, 2), (1, 2, 3), (0, 1, 2, 3)
# For a token: whether it opens a sentence, the token before, itself, and the token after.
_FORM_RULES = (0, 2), (0, 2, 3), (0, 1, 2), (0, 1, 2, 3)
_EDGE = ""  # stands for the caption's start and its end
_MOST_STUDIED, _SIGHTINGS = 10_000, 3
_OFTEN = 0.2
_FEW_CAPTIONS = 1000  # among more, one caption's way may be a slip
_ENDS_SENTENCE = regex.compile(r"\p{Sentence_Terminal}")
_PAIRS = '""', "()", "[]", "«»", "（）", "「」", "『』", "《》", "“”„"


@dataclass(frozen=True)
class Spelling:
    """What was learnt. Rules are keyed by their number and their context, joined by tabs."""

    forms: dict[str, str] = field(default_factory=dict)
    """How a token is written within a sentence, where that isn't the token itself."""
    capitalises: bool = False
    form_rules: dict[str, str] = field(default_factory=dict)
    gap_rules: dict[str, str] = field(default_factory=dict)
    unpaired: list[str] = field(default_factory=list)
    """The quotes and brackets that often stand alone, as an inch mark does."""

    @classmethod
    def learn(
        cls, texts: Sequence[str], tokens: Sequence[Sequence[str]], rare: set[str]
    ) -> "Spelling":
        """From captions and each one's tokens, of which the ``rare`` will never be written."""
        gaps: list[tuple[Context, str]] = []
        studied, plain = _studied(texts, tokens, rare)
        forms: list[tuple[Context, str]] = [(("", _EDGE, token, _EDGE), token) for token in plain]
        for text in studied:
            spans = list(unicode_spans(text := " ".join(text.split())))
            words, ends = [token for token, _, _ in spans], [0, *(end for _, _, end in spans)]
            starts = [*(start for _, start, _ in spans), len(text)]
            between = [text[end:start] for end, start in zip(ends, starts, strict=True)]
            gaps += zip(_gap_contexts(words), between, strict=True) if words else ()
            written = (text[start:end] for _, start, end in spans)
            forms += zip(_form_contexts(words, between), written, strict=True)
        habits, least = cls._habits(forms), 1 if len(texts) <= _FEW_CAPTIONS else 2
        return replace(
            habits,
            unpaired=[pair for pair in _PAIRS if _often_alone(pair, studied)],
            form_rules=_rules(forms, [habits._usual_form(c) for c, _ in forms], _FORM_RULES, least),
            gap_rules=_rules(gaps, [_usual_gap(c) for c, _ in gaps], _GAP_RULES, least),
        )

    @classmethod
    def _habits(cls, forms: list[tuple[Context, str]]) -> "Spelling":
        counts = Counter((opens, token, form) for (opens, _, token, _), form in forms)
        openers = Counter[bool]()
        usual: dict[str, str] = {}
        # The last one stands: the most frequent form, and an opening one only for want of another.
        for (opens, token, form), count in sorted(
            counts.items(), key=lambda c: (not c[0][0], c[1])
        ):
            usual[token] = token if opens and form == _capitalised(token) else form
            openers[form[:1].isupper()] += count * bool(opens and form.upper() != form.lower())
        different = {token: form for token, form in usual.items() if form != token}
        return cls(different, openers[True] > openers[False])

    def beside(self, older: "Spelling", known: set[str]) -> "Spelling":
        """With what an older corpus showed of any token that isn't ``known`` to this one."""

        def unseen(rules: dict[str, str]) -> dict[str, str]:
            seen = {*known, _EDGE, "opens", "edge"}
            return {key: x for key, x in rules.items() if not seen.issuperset(key.split("\t")[1:])}

        return replace(
            self,
            forms={t: form for t, form in older.forms.items() if t not in known} | self.forms,
            form_rules=unseen(older.form_rules) | self.form_rules,
            gap_rules=unseen(older.gap_rules) | self.gap_rules,
        )

    def pieces(self, tokens: Sequence[str]) -> list[str]:
        """Each token as written, after the gap before it. The last has the caption's ending too."""
        contexts = _gap_contexts(tokens)
        usual = [_usual_gap(context) for context in contexts]
        gaps = [_ruled(self.gap_rules, _GAP_RULES, *x) for x in zip(contexts, usual, strict=True)]
        gaps = self._paired(gaps, tokens)
        # Punctuation that would make other tokens, as the stop in "with a.", is given up.
        for between in gaps, [*gaps[:-1], ""], [*usual[:-1], gaps[-1]], usual:
            forms = [
                _ruled(self.form_rules, _FORM_RULES, context, self._usual_form(context))
                for context in _form_contexts(tokens, between)
            ]
            pieces = [gap + form for gap, form in zip(between, forms, strict=False)]
            pieces[-1:] = [piece + between[-1].rstrip() for piece in pieces[-1:]]
            if tokenize_unicode("".join(pieces)) == list(tokens):
                break
        return pieces

    def _paired(self, gaps: list[str], tokens: Sequence[str]) -> list[str]:
        """Without any quote or bracket whose partner is missing."""
        text = "".join([*gaps, *(self.forms.get(token, token) for token in tokens)])
        odd = [pair for pair in _PAIRS if _marks(pair, text) % 2 and pair not in self.unpaired]
        lone = dict.fromkeys(map(ord, "".join(odd)))
        return [gap.translate(lone).replace("  ", " ") for gap in gaps] if lone else gaps

    def _usual_form(self, context: Context) -> str:
        opens, _, token, _ = context
        form = self.forms.get(token, token)
        return _capitalised(form) if opens and self.capitalises and form.islower() else form


def _studied(
    texts: Sequence[str], tokens: Sequence[Sequence[str]], rare: set[str]
) -> tuple[list[str], list[str]]:
    """An even sample of a large corpus, and enough more to have seen each token a few times.

    A further caption that is just its tokens needs no study, so its new ones are listed apart.
    """
    step = -(-len(texts) // _MOST_STUDIED) or 1
    studied = list(texts[::step])
    plain: list[str] = []
    seen = Counter(chain.from_iterable(tokens[::step]))
    familiar = rare | {token for token, count in seen.items() if count >= _SIGHTINGS}
    for number, words in enumerate(tokens):
        if number % step and not familiar.issuperset(words):
            seen.update(new := [token for token in words if token not in familiar])
            familiar.update(token for token in new if seen[token] >= _SIGHTINGS)
            if texts[number].startswith(" ".join(words)[1:], 1):
                plain += (token for token in new if token != words[0])
            else:
                studied.append(texts[number])
    return studied, plain


def _gap_contexts(tokens: Sequence[str]) -> list[Context]:
    # The first token stands after the end, since it tells a question from a statement.
    row = [_EDGE, _EDGE, *tokens, _EDGE, *(tokens[:1] or [_EDGE])]
    edges = ["edge", *[""] * (len(tokens) - 1), "edge"]
    return list(zip(row, row[1:], row[2:], row[3:], edges, strict=False))


def _form_contexts(tokens: Sequence[str], gaps: Sequence[str]) -> list[Context]:
    opens = ["opens", *("opens" if g != " " and _ENDS_SENTENCE.search(g) else "" for g in gaps[1:])]
    return list(zip(opens, [_EDGE, *tokens], tokens, [*tokens[1:], _EDGE], strict=False))


def _usual_gap(context: Context) -> str:
    _, before, after, *_ = context
    return " " if before and after and not (is_unspaced(before) or is_unspaced(after)) else ""


def _capitalised(form: str) -> str:
    return form[:1].title() + form[1:]


def _rules(
    seen: list[tuple[Context, str]], guesses: list[str], kinds: Sequence[tuple], least: int
) -> dict[str, str]:
    """For each kind in turn, the rules that put right at least ``least`` more than they spoil."""
    contexts, truths, rules = [c for c, _ in seen], [truth for _, truth in seen], {}
    for number, parts in enumerate(kinds):
        keys, right = list(map(itemgetter(*parts), contexts)), list(map(eq, guesses, truths))
        doubted = {key for key, is_right in zip(keys, right, strict=True) if not is_right}
        places = list(compress(range(len(keys)), map(doubted.__contains__, keys)))
        found: dict[object, Counter[str]] = defaultdict(Counter)
        for (key, truth), count in Counter((keys[n], truths[n]) for n in places).items():
            found[key][truth] = count
        already = Counter(keys[n] for n in places if right[n])
        best = {key: counts.most_common(1)[0] for key, counts in found.items()}
        chosen = {
            key: truth for key, (truth, count) in best.items() if count - already[key] >= least
        }
        for n in places:
            if keys[n] in chosen:
                guesses[n] = rules[_key(number, parts, contexts[n])] = chosen[keys[n]]
    return rules


def _key(number: int, parts: tuple, context: Context) -> str:
    return "\t".join([str(number), *(context[part] for part in parts)])


def _ruled(rules: dict[str, str], kinds: Sequence[tuple], context: Context, usual: str) -> str:
    for number, parts in enumerate(kinds):
        usual = rules.get(_key(number, parts, context), usual)
    return usual


def _marks(pair: str, text: str) -> int:
    return sum(map(text.count, set(pair)))


def _often_alone(pair: str, texts: Sequence[str]) -> bool:
    counts = [_marks(pair, text) for text in texts if not set(pair).isdisjoint(text)]
    return sum(count % 2 for count in counts) > _OFTEN * len(counts)
