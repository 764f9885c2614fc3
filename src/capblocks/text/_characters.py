"""How the COCO evaluation's tokenizer classes the characters beyond ASCII.

Its classes are not Unicode's: ★ is a token but ₹ vanishes, as does everything beyond U+FFFF,
which includes most emoji.
"""

import re
from functools import lru_cache

#: Stands in for every letter beyond ASCII, so that no rule has to spell out that huge class.
OTHER_LETTER = "é"

#: Stands in for the accents and vowel signs, which count as letters in plain words only.
MARK = "\u0301"

#: A pattern for the marks that it keeps. It drops any other.
KNOWN_MARKS = (
    "[\u02c2-\u02c5\u02d2-\u02df\u02e5-\u036f\u0375\u0378\u0379\u0384\u0385"
    "\u03f6\u0483-\u0487\u055a-\u055f"  # Greek, Cyrillic, Armenian
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew
    "\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06ed\u06fd\u06fe"  # Arabic
    "\u070f\u0711\u0730-\u074c\u07a6-\u07b0\u07eb-\u07f3"  # Syriac, Thaana, N'Ko
    "\u0900-\u0903\u093c-\u094e\u0951-\u0955\u0962\u0963"  # Devanagari
    "\u0981-\u0983\u09bc-\u09c4\u09c7\u09c8\u09cb-\u09cd\u09d7\u09e2\u09e3"  # Bengali
    "\u0a01-\u0a03\u0a3c\u0a3e-\u0a4f\u0a81-\u0a83\u0abc-\u0acf"  # Gurmukhi, Gujarati
    "\u0b82\u0bbe-\u0bc2\u0bc6-\u0bc8\u0bca-\u0bcd"  # Tamil
    "\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d44\u0d46-\u0d48"  # Telugu, Malayalam
    "\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ebc\u0ec8-\u0ecd]"  # Thai, Lao
)
_MARKS = re.compile(KNOWN_MARKS)

#: A pattern for the characters that make a token each.
SYMBOL = (
    r"[%&+,./:;<=>\\^|~(){}\[\]"
    "\x80¡-©¬®-´¶-¹¼-¿×÷"
    "\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"  # Greek, Armenian, Hebrew
    "\u0600-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d\u06d4"  # Arabic
    "\u0700-\u070d\u07f6-\u07f8\u0964\u0965\u0e3f\u0e4f\u1fbd"  # other scripts
    "‖‗†-‣‰-‸※‾-⁂⁄⁺-⁾₊-₎₠₤€"
    "\u2100-\u214f⅓-⅞\u2190-\u2bff"  # ™ and its kin, fractions, arrows, mathematics, dingbats
    "、。〒・！-／：-＠［-｀｛-･￠￡￥￦]"
)

_UNKNOWN = "\ufffd"  # matches no class


def simplify(text: str) -> str:
    """Swap letters and marks beyond ASCII for their stand-ins, keeping every position."""
    return text if text.isascii() else "".join(map(_stand_in, text))


@lru_cache(maxsize=4096)
def _stand_in(character: str) -> str:
    if character.isascii():
        return character
    if character > "\uffff":
        return _UNKNOWN
    if character.isalpha():
        return OTHER_LETTER
    return MARK if _MARKS.match(character) else character
