"""Small helpers for text that people wrote."""

import math
import re
import unicodedata
from pathlib import Path

from shardwise.errors import InputError

# Left to choose among all that it knows, the library takes "größe" for Urdu, and some valid UTF-8
# for Windows-1252. So it is asked which of these fit, and the first of them wins.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "latin_1"]
# Without a byte order mark these decode almost anything. In real text many of their bytes are zero.
_UNMARKED = ["utf_16_le", "utf_16_be"]


def encoding_of(content: bytes, path: Path) -> str:
    """The encoding of `content`, which came from `path`. A byte order mark may stay in the text."""
    import charset_normalizer

    wide = content.count(0) > len(content) / 8
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=_ENCODINGS[:2] + _UNMARKED if wide else _ENCODINGS,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    fitting = [name for match in matches for name in match.could_be_from_charset]
    if not fitting:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return next((name for name in _ENCODINGS if name in fitting), fitting[0])


def read_text(path: Path) -> str:
    """A small file's text, with every line ending as a newline."""
    return path.read_text(encoding_of(path.read_bytes(), path)).removeprefix("\ufeff")


def fold(name: str) -> str:
    """A column name without the differences that people do not mean: case, spaces, hyphens."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 'g2' before 'g10'."""
    parts = re.split(r"([0-9]+)", text)
    return [(int(part) if index % 2 else -1, part) for index, part in enumerate(parts)]


def spreadsheet_safe(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. Plain numbers stay numbers."""
    if re.fullmatch(r"[+-]?(inf|[\d.,]+([eE][+-]?\d+)?)", text):
        return text
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
