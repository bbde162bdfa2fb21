"""How users' text is cut and shown on the page. `templates/script/text.js` shows the list's text in the same way."""

import re
import unicodedata

import polars as pl

MAX_CHARACTERS = 200
MAX_REASON_CHARACTERS = 5_000  # What people write on a decision is evidence, so it gets far more room.

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_PART_OF_WRITING = "\u200c\u200d\u200e\u200f\u061c"  # Persian, Hebrew and other scripts need these joiners and marks.


def clip(text: pl.Expr, characters: int = MAX_CHARACTERS) -> pl.Expr:
    return pl.when(text.str.len_chars() > characters).then(text.str.head(characters) + "…").otherwise(text)


def show_text(text: str) -> str:
    """Spell out the characters that no script writes with. Line breaks and marks of direction stay."""
    return _UNPRINTABLE.sub(lambda found: _spell_out(found[0]), text)


def show_identifier(text: str) -> str:
    """Spell out a reference's invisible characters, since one of them may be why it was not matched or not read."""
    return "".join(_spell_out(c) if unicodedata.category(c) == "Cf" and c not in _PART_OF_WRITING else c for c in text)


def _spell_out(character: str) -> str:
    return f"\\u{ord(character):04x}"
