"""Small helpers for text that people wrote."""

import codecs
import re
import unicodedata
from pathlib import Path

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def detect_encoding(path: Path) -> str:
    """UTF-8, -16 or -32 where the bytes say so, and otherwise Windows' Western encoding."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        block = file.read(2**20)
        for mark, encoding in _MARKS.items():
            if block.startswith(mark):
                return encoding
        if block.count(0) > len(block) / 4:
            return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
        try:
            while block:  # the first accented letter may be on the last line
                decoder.decode(block)
                block = file.read(2**20)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"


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
