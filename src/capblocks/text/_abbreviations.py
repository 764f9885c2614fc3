"""The words that keep their full stop in the COCO evaluation's tokens.

An entry in lower case matches in any case. A capital in an entry is required, which tells the
state "Wash." from the car "wash." at the end of a caption.
"""

import re


def _words(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


#: These split from a single letter glued to them, as they may end a sentence: "etc.a".
CLOSING = _words(
    # Months and days, but not the ordinary words "may", "sat" and "sun".
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri",
    # States.
    "ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla",
    "penn tenn va vt wis wisc wyo Ark Az Del Ill La Mass Miss Ore Pa Tex Wash",
    # Companies.
    "assn bancorp bhd co corp cos inc intl ltd plc rt sys univ",
    "ppte pptes ppty pptys pte ptes pty ptys",
    # Names, addresses and the rest.
    "al bldg blvd bros ed.d esq est etc ext jr ph.d rd seq sq sr tel",
)

#: These usually lead into a name.
OPENING = _words(
    # Titles.
    "adj adm adv assoc asst atty attys brig capt cmdr col comdr cpl det dr drs ens gen gov govs",
    "hon insp lieut lt maj messrs mlle mme mr mrs ms msgr pfc pres prof profs pvt rep reps rev",
    "sen sens sfc sgt spc supt supts",
    # Places, companies and the rest.
    "alex ave cf cie dept elec ft invt jos mfg mt mtg natl ph st ste treas vs wm",
)

#: These are abbreviations only before a number: "No. 5".
NUMBERING = _words("art ca fig figs no nos op pp prop")

#: Before one of these, the stop in "plan B." ends a sentence rather than marking an initial.
SENTENCE_STARTERS = _words(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last",
    "Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There",
    "These They This We What When While Yet You",
)

#: A pattern to put before the lists: "MFG.", "MTG." and "PTY." lose their stop in capitals,
#: unless as part of "PTY. LTD".
UNLESS_SHOUTED = r"(?![Mm][FT][Gg]|[Pp]{1,2}[Tt][EY](?!\. (?i:ltd|lim)))"


def any_of(words: frozenset[str]) -> str:
    """A pattern for one of the words, in which only lower-case letters match either case."""
    longest_first = sorted(words, key=lambda word: (-len(word), word))
    return "(?:" + "|".join("".join(map(_letter, word)) for word in longest_first) + ")"


def _letter(letter: str) -> str:
    return f"[{letter}{letter.upper()}]" if letter.islower() else re.escape(letter)
