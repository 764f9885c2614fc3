"""The kinds of token that the COCO evaluation tells apart, quirks included.

At each position the rule with the longest match wins, and the earlier rule wins a tie. What a
rule needs to be followed by counts towards its length, but is left for the next token.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from capblocks.text._abbreviations import (
    CLOSING,
    NUMBERING,
    OPENING,
    SENTENCE_STARTERS,
    UNLESS_SHOUTED,
    any_of,
)
from capblocks.text._characters import MARK, OTHER_LETTER, SYMBOL


class Rule(NamedTuple):
    """A kind of token: group 1 of `pattern` finds it, and `spell` gives its official form."""

    name: str
    pattern: re.Pattern[str]
    spell: Callable[[str], str]


def _rule(name: str, *forms: str, before: str = "", spell: Callable[[str], str] = str) -> Rule:
    """A rule for the first of `forms` that matches, so a longer form must precede its prefix."""
    return Rule(name, re.compile(f"({'|'.join(forms)})(?:{before})"), spell)


def _replacing(spellings: dict[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, spellings)))
    return lambda token: pattern.sub(lambda match: spellings[match[0]], token)


def _drop(token: str) -> str:
    return ""


def _plain_ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


def _short_dash(token: str) -> str:
    return "--" if len(token) <= 4 else token


_no_soft_hyphens = _replacing({"\xad": ""})
_named_parentheses = _replacing({"(": "-LRB-", ")": "-RRB-"})
_plain_quotes = _replacing(
    dict.fromkeys(["&apos;", *"’›\x92"], "'")
    | dict.fromkeys("‘‛‹\x91", "`")
    | dict.fromkeys("“«\x93", "``")
    | dict.fromkeys(["&quot;", *'"”»\x94'], "''")
)
_plain_symbol = _replacing(
    {"(": "-LRB-", ")": "-RRB-", "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"}
    | {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
    | {"¢": "cents", "£": "#", "€": "$", "¤": "$", "₠": "$", "\x80": "$"}
)

#: Each is two tokens, split after the third letter.
FUSED_WORDS = frozenset({"cannot", "gimme", "gonna", "gotta", "lemme", "wanna"})

_SPACE = "[ \t\n\xa0\u2000-\u200a\u3000]"
_LETTER = f"[A-Za-z{OTHER_LETTER}]"
_ALNUM = rf"[A-Za-z{OTHER_LETTER}\d]"
_WORD_LETTER = f"(?:[A-Za-z{OTHER_LETTER}{MARK}\xad]|&[aeiouAEIOU](?i:acute|grave|uml);)"
_WORD_ALNUM = rf"(?:{_WORD_LETTER}|\d)"
_WORD = f"{_WORD_LETTER}{_WORD_ALNUM}*+(?:[.!?]{_WORD_LETTER}{_WORD_ALNUM}*+)*+"

_APOSTROPHE = "(?:['’\x92]|(?i:&apos;))"
_ANY_APOSTROPHE = f"(?:{_APOSTROPHE}|[`‘‛\x91])"  # inside a word, the wrong way round will do
_CLITIC = f"{_APOSTROPHE}(?i:s|m|d|re|ve|ll)"
_NOT = f"[nN]{_ANY_APOSTROPHE}[tT]"

_US_COMPOUND = r"(?i:(?:canada|eu|japan|korean|non|sino)-u\.s|u\.s\.-u\.(?:k|s\.s\.r))"
_INITIALS = rf"(?:{_US_COMPOUND}|[A-Za-z](?:\.[A-Za-z])+)"
_PART = f"(?:[dDlLoO]{_ANY_APOSTROPHE}{_ALNUM})?{_ALNUM}++"  # with d', l' or o' in front
_COMPOUND = f"{_PART}(?:[-_\u058a\u2010\u2011]{_PART})*"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9\xad]++))+"
_JOINED_CAPITALS = "[A-Z]++(?:(?:(?i:&amp;)|[&+])[A-Z]++)+"
_SLASH_PART = "[A-Za-z0-9]++(?:-[A-Za-z]++){0,2}"
_PAUSE = "[,;:、]"

_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*+"
_TAG_ATTRIBUTE = f""" ++{_TAG_NAME}(?: *+= *+(?:'[^']*+'|"[^"]*+"))?"""
_TAG = f"<(?:[!?][A-Za-z-][^>\n]*+|{_TAG_NAME}(?:{_TAG_ATTRIBUTE})*+ *+/?|/{_TAG_NAME}) *+>"

_NOT_IN_LINK = ' \t\n"<>|()'
_LINK_END = f"[^{_NOT_IN_LINK}{{}}.!?,-]"
_LINK_PATH = f"/[^{_NOT_IN_LINK}]+{_LINK_END}"
_WWW_HOST = rf"(?i:www)\.(?:[^{_NOT_IN_LINK}{{}}.!?,]++\.)+[A-Za-z]{{2,4}}"
# The range from "," to "_" bars digits and capitals too.
_BARE_HOST = rf"(?:[^{_NOT_IN_LINK}{{}}!$'`,-_]++\.)+(?i:com|edu|net|org)"
_MAIL_LABEL = f"[^{_NOT_IN_LINK}{{}}\xa0.]++"
_EXTENSION = (
    "(?i:bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl"
    "|png|ppt|ps|py|sql|tar|txt|wav|x|xml|zip)"
)
_GAP = "[- \xa0]"
_EYE = "[-^x=~<>']"
_OPEN_EYE = "[x^=~<>']"

RULES = (
    _rule("programming language", r"[cC]\+\+", "[cCfF]#"),
    _rule("fused words", f"(?={any_of(FUSED_WORDS)})...", before="(?i:not|na|ta|me)"),
    _rule("fused it", "'[tT]", before="(?i:is|was)"),
    _rule("markup tag", _TAG),
    _rule("dash or ellipsis", "[–—―…\x96\x97]", "(?i:&(?:md|mdash|ndash);)", spell=_drop),
    _rule("ampersand entity", "(?i:&amp;)", spell=_plain_ampersands),
    _rule("other entity", "(?i:&(?:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);)"),
    # Words, and where their apostrophes split them: man 's, ca n't, but ma'am.
    _rule("word with a clitic", _WORD, before=_CLITIC, spell=_no_soft_hyphens),
    _rule("negated word", "[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*", before=_NOT, spell=_no_soft_hyphens),
    _rule("word", _WORD, spell=_no_soft_hyphens),
    _rule(
        "elision",
        rf"(?i:(?:dunkin|somethin|ol|[djl]){_APOSTROPHE}|cont'd\.?)",
        f"{_APOSTROPHE}(?i:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)",
        "(?i:c'mon|e'er|ev'ry|li'l|nat'l|nor'easter|s'mores)",
        f"[oO]{_ANY_APOSTROPHE}[oO]",
    ),
    _rule("name like O'Neil", f"[A-HJ-XZn]{_ANY_APOSTROPHE}{_LETTER}{{2,}}"),
    _rule("word like ma'am", f"{_LETTER}+[aeiouyAEIOUY]{_ANY_APOSTROPHE}[aeiouA-Z]{_LETTER}*"),
    _rule("start of y'all", f"[yY]{_APOSTROPHE}", before=_LETTER),
    # The web.
    _rule("link", f"(?i:https?)://[^{_NOT_IN_LINK}{{}}]+{_LINK_END}"),
    _rule("www address", _WWW_HOST + _LINK_PATH, _WWW_HOST),
    _rule("bare address", _BARE_HOST + _LINK_PATH, _BARE_HOST),
    _rule(
        "e-mail address",
        f"(?:<|(?i:&lt;))?[A-Za-z0-9][^{_NOT_IN_LINK}{{}}\xa0]*"
        rf"@{_MAIL_LABEL}(?:\.{_MAIL_LABEL})*>?",
    ),
    _rule("handle or hashtag", "@[A-Za-z_][A-Za-z0-9_]*", f"#{_WORD_LETTER}+"),
    _rule("clitic", _CLITIC, _NOT, before="[^A-Za-z]", spell=_plain_quotes),
    # Numbers.
    _rule("date", r"\d\d?[-/]\d\d?[-/]\d{2,4}"),
    _rule("number", r"[-+]?(?:\d*+(?:[.,:\xad٫٬]\d++)+|\d+)", spell=_no_soft_hyphens),
    _rule("raised or lowered number", "[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)"),
    _rule("fraction", rf"(?:\d{{1,4}}{_GAP})?\d{{1,4}}(?:\\?/|⁄)\d{{1,4}}"),
    _rule(
        "treebank word",
        r"(?i:-[lr][rcs]b-|c\.d\.s|anti-|pro-|s&(?:amp;)?(?:p-500|ls))",
        f"(?i:cap{_APOSTROPHE}n|c{_APOSTROPHE}est)",
        spell=_plain_ampersands,
    ),
    _rule("words with slashes", rf"{_SLASH_PART}(?:\\?/{_SLASH_PART}){{1,2}}"),
    _rule("dollar sign", r"[A-Z]*+\$"),
    # Which words keep a full stop.
    _rule(
        "letter ending a sentence",
        "[A-Za-z]",
        before=rf"\.{_SPACE}++(?:{any_of(SENTENCE_STARTERS)}|{_TAG}){_SPACE}",
    ),
    _rule("numbering abbreviation", rf"{any_of(NUMBERING)}\.", before=rf"{_SPACE}?\d"),
    _rule("closing abbreviation", rf"{UNLESS_SHOUTED}{any_of(CLOSING)}\.", before="(?s:..)"),
    _rule("opening abbreviation", rf"(?:{_INITIALS}|{UNLESS_SHOUTED}{any_of(OPENING)}|[A-Za-z])\."),
    _rule("initials without the last stop", _INITIALS, before=_SPACE),
    _rule("short year", f"{_APOSTROPHE}[0-9][0-9]", before=_SPACE),
    _rule("file name", rf"(?:{_WORD_ALNUM}++\.)+{_EXTENSION}", before=f"{_SPACE}|[.?!,]"),
    _rule("word stopped mid-sentence", rf"{_WORD}\.", before=_PAUSE, spell=_no_soft_hyphens),
    _rule(
        "phone number",
        rf"(?:\([0-9]{{2,3}}\)[ \xa0]?|\+{{0,2}}(?:[0-9]{{2,4}}{_GAP}){{1,2}})"
        f"[0-9]{{3,4}}{_GAP}?[0-9]{{3,5}}",
        r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}",
        spell=_named_parentheses,
    ),
    # Punctuation.
    _rule("double quote", '"', "(?i:&quot;)", spell=_plain_quotes),
    _rule("less-than entity", "(?i:&lt;)", spell=lambda _: "<"),
    _rule("greater-than entity", "(?i:&gt;)", spell=lambda _: ">"),
    _rule(
        "emoticon",
        r"[<>]?[:;=][-o*']?[()\[\]{|\\@DOPdp]",
        before="[^A-Za-z0-9]",
        spell=_named_parentheses,
    ),
    _rule(
        "upright emoticon",
        f"{_EYE}_{_EYE}",
        rf"\((?:{_EYE}[_.]?{_EYE}|{_OPEN_EYE}-(?:{_OPEN_EYE}|`))\)",
        spell=_named_parentheses,
    ),
    _rule("hyphens", "-+", spell=_short_dash),
    _rule("dots", r"\.{3,5}", r"(?:\.[ \xa0]){2,4}\.", spell=_drop),
    _rule("run of signs", "[?!]+", "@+", "#+", "_+", r"\*+", r"(?:\\\*){1,3}", "<<", ">>"),
    # Compounds, which like any word keep a full stop that a comma follows.
    _rule("stopped 2.5-inch", rf"{_DOTTED_COMPOUND}\.", before=_PAUSE, spell=_no_soft_hyphens),
    _rule("compound like 2.5-inch", _DOTTED_COMPOUND, spell=_no_soft_hyphens),
    _rule("stopped compound", rf"{_COMPOUND}\.", before=_PAUSE),
    _rule("compound", _COMPOUND),
    _rule("stopped capitals", rf"{_JOINED_CAPITALS}\.", before=_PAUSE, spell=_plain_ampersands),
    _rule("capitals like AT&T", _JOINED_CAPITALS, spell=_plain_ampersands),
    # Whatever is left.
    _rule("opening quote", "'", before="[A-Za-z][^ \t\n\xa0]"),
    _rule("clitic before a letter", _CLITIC, _NOT, spell=_plain_quotes),
    _rule("quotes", "''", "[`‘-‟‹›«»\x91-\x94]{1,2}", _APOSTROPHE, spell=_plain_quotes),
    _rule("symbol", SYMBOL, spell=_plain_symbol),
    _rule("space", f"{_SPACE}+", "(?i:&nbsp;)", spell=_drop),
)
