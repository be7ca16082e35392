"""Model output as plain arithmetic: ASCII digits and signs, with no styling.

Only what is known to be styling is removed. Anything else that touches a number becomes
`OPERATOR`, so that the number is seen as part of an expression and never as an answer.
"""

import html
import re
import unicodedata
from functools import cache

OPERATOR = "§"
LISTED = "|"
"""Stands for the `and` or `or` between two numbers."""
GROUP = "\u202f"
"""Stands for every separator that can only be grouping digits, as a thin space is."""

_STYLING = "\0"
_MINUS_SIGNS = "−–‐‑‒﹣➖˗"
_ASIDE = re.compile(r" ?— ?(?=[a-z]{2})")
_CURRENCY = re.compile(
    r"(?<![a-zA-Z\\])(?:(?:US|AU|CA|NZ|HK|R)\$|(?:USD|EUR|GBP|INR|Rs\.?) ?(?=\d))"
)
_STYLE_MACROS = (
    r"text(?:bf|it|rm|sf|tt|up|sl|sc|normal|style|dollar|euro|sterling)?"
    r"|math(?:bf|it|rm|sf|tt|bb|cal|scr|frak|normal|ord|bin)|bold(?:symbol|math)?|bm|pmb"
    r"|boxed|[fmh]box|underline|emph|bf|it|rm|tt|left|right|[bB]igg?[lr]?|(?:display|script)style"
    r"|[lL]arge|LARGE|[hH]uge|small|ensuremath|num|pounds|euro"
)
_UNSEEN_ARGUMENT = r"(?:text)?color|colorbox|[hv]?phantom|hspace|begin|end"
_NUMBER_AHEAD = r"(?= ?[-+(]*+ ?[-+(]*+\.?\d)"
_EQUALS = (
    r"is equal to|equal to|equals|is|are|was|be|it's|that's|gives(?: us| you)?|makes|leaves"
    r"|yields|result(?:s|ing) in|(?:to )?get|left with"
)
_LEADS_TO = rf"(?i:(?:(?<=\d),)? ?\b(?:{_EQUALS})\b):?|是|为|=|(?<!\d):|:(?!\d)"
_JOINING = (
    r"to|from|by|of|over|x|mod|times|take away|(?:subtracted|taken) from|added to"
    r"|(?:multiplied|divided) by|(?:is )?(?:less|more|greater|smaller) than"
)
_HEDGES = r"not|\w+n't|than|about|around|approximately|nearly|almost|at least|at most"
_SCALES = (
    r"hundred|thousand|[mb]illion|trillion|dozen|k|percent|point|squared|cubed|factorial"
    r"|below|less|fewer|times|to the"
)
_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        # LaTeX and HTML
        (r"\\\\|<br ?/?>", "\n"),
        (r"\\(?:text)?minus(?![a-zA-Z])|\\-", "-"),
        (r"\\(?:[rR]ightarrow|implies)(?![a-zA-Z])|[-=]>", "="),
        (rf"\\(?:{_UNSEEN_ARGUMENT})\*?(?:\[\w*\])?\{{[^{{}}]*\}}", _STYLING),
        (rf"\\(?:{_STYLE_MACROS})(?![a-zA-Z]) ?|\\[!()\[\]{{}}\0]", _STYLING),
        (r"\\[,;: ]|\\q?quad|(?<=\d)[_~'](?=\d)", GROUP),
        (r"\\[a-zA-Z]*|</?su[pb]>|!=", OPERATOR),
        (r"</?[a-zA-Z|][^<>\n]{0,200}>|[{}`\"&_]|(?<![a-zA-Z])'|'(?![a-zA-Z])", _STYLING),
        (r"\[", "("),
        (r"\]", ")"),
        # Markdown. A star between two operands multiplies them.
        (r"^ *- (?=\*)", OPERATOR),
        (r"(?<=[\d)])(?: \* |\*\*?)(?=[-(\0]*+\d)", OPERATOR),
        (r"\*", _STYLING),
        (r"(?<=[^\W_])\0+(?=[^\W_])", " "),
        (r"\0", ""),
        (rf"(?<!\d){GROUP}|{GROUP}(?!\d)", " "),
        (r" +", " "),
        (r" ?\n\s*", "\n"),
        (r"^ ?#### (?=-?[\d,]+$)", "Answer: "),
        # Words
        (rf"(?i:\bnegative|负|負) ?{_NUMBER_AHEAD}", "-"),
        (rf"(?i:\bpositive) ?{_NUMBER_AHEAD}", "+"),
        (rf"(?i:(?:(?<=\d),)? ?\bminus){_NUMBER_AHEAD}", " -"),
        (rf"(?i:(?:(?<=\d),)? ?\bplus){_NUMBER_AHEAD}", " +"),
        (r"(?<=\d) \((?=[^()]*[=a-z])", ", ("),
        (rf"(?<=[\d)]),? (?:and|or){_NUMBER_AHEAD}", LISTED),
        (rf"(?<=[\d)]),? (?:{_JOINING}){_NUMBER_AHEAD}", OPERATOR),
        (rf"(?i:\b(?:{_HEDGES})){_NUMBER_AHEAD}|(?<=\d) (?i:{_SCALES})\b", OPERATOR),
        # A dash and a space that start a line may be a bullet, so that line stays apart.
        (rf"(?:{_LEADS_TO})(?:\n(?!- ))?{_NUMBER_AHEAD}", "="),
        (rf"\n=|(?<=[aA]nswer)\n(?!- ){_NUMBER_AHEAD}", "="),
        (r"(?i:\b(?:not|cannot|never|\w+n't))=", OPERATOR),
        # 1, 234 may be one number or two.
        (rf"(?<=\d), (?=\d{{3}}(?!\d| ?[-+={OPERATOR}]))", OPERATOR),
        (r"(?<=\d)[a-zA-Z]+|(?<=[a-zA-Z])(?=\d)|(?<=\d)[^\s\d.,=()+-](?<!\u202f)(?=\d)", OPERATOR),
    )
]


def plain_text(text: str) -> str:
    text = html.unescape(text)
    text = _CURRENCY.sub(_STYLING, text)
    text = _ASIDE.sub(", ", text)
    text = "".join(map(_plain_character, text))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


@cache
def _plain_character(character: str) -> str:
    if unicodedata.decomposition(character).startswith("<wide>"):
        character = unicodedata.normalize("NFKC", character)
    kind = unicodedata.category(character[0])
    if kind == "Nd":
        return str(unicodedata.decimal(character))
    if character in _MINUS_SIGNS:
        return "-"
    if character in "\u00a0\u2007\u2009\u200a\u202f":
        return GROUP
    if character.isspace():
        return "\n" if character in "\n\r" else " "
    if character in "→⇒":
        return "="
    if character in "\u2018\u2019":
        return "'"
    if kind in ("Sc", "Cf") or character in "“”":
        return _STYLING
    # A long dash may be punctuation or a minus, and a lost byte may have been either.
    is_mathematical = kind in ("Sm", "No", "Pd") or character in "·‰¯─━\u30fc万萬亿千百\ufffd"
    return OPERATOR if is_mathematical and not character.isascii() else character
