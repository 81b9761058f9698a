"""The text of a file, which may be gzipped, in blocks of whole lines."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.tables.source import opening, signature
from shardwise.io.text import encoding_of

_MOST_MARKS = 100 * limits.MAX_COLUMNS
"""On one line. Millions of tiny cells would take gigabytes to split."""


def blocks(path: Path, size: int) -> Iterator[str]:
    """About `size` bytes at a time. Every line ends in a newline, whatever it ended in."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    held, line = "", 1
    try:
        for text in _decoded(path, size):
            held += newlines.decode(text)
            # Any later line lies within one read, and so is short.
            _check_size(held.partition("\n")[0], path, line)
            if end := held.rfind("\n") + 1:
                yield held[:end]
                held, line = held[end:], line + held.count("\n")
    except UnicodeDecodeError as error:
        line += error.object[: error.start].count(b"\n")
        raise InputError(
            f"{path}, line {line}: this is not {error.encoding}, as the text before it is. Check "
            "that the file is complete, and save all of it as UTF-8."
        ) from None
    if held:
        yield held + "\n"


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """The same text as a file. Finding its encoding first may take a pass over all of it."""
    telling = (one for one in _bytes(path, 2**20) if 0 in one or not one.isascii())
    encoding = encoding_of(next(telling, b"text"), path)
    with _open(path) as file, io.TextIOWrapper(file, encoding) as text:
        yield text


def too_long(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: longer than the limit of {limits.MAX_LINE_BYTES // 2**20} MiB. "
        "Shorten it, or check that the file is a table with one row on each line."
    )


def _check_size(text: str, path: Path, line: int) -> None:
    if len(text.encode()) > limits.MAX_LINE_BYTES:
        raise too_long(path, line)
    if max(map(text.count, ',;\t|"')) > _MOST_MARKS:
        raise InputError(
            f"{path}, line {line}: more than {_MOST_MARKS:,} separators or quotes, and the limit "
            f"is {limits.MAX_COLUMNS:,} columns. Keep only those that the model uses."
        )


def _decoded(path: Path, size: int) -> Iterator[str]:
    """ASCII is common to the candidates, so the encoding is chosen where it first matters."""
    decoder = None
    for content in _bytes(path, size):
        if decoder:
            yield decoder.decode(content)
        elif content.isascii() and 0 not in content:
            yield content.decode("ascii")
        else:
            decoder = codecs.getincrementaldecoder(encoding_of(content, path))()
            yield decoder.decode(content).removeprefix("\ufeff")
    if decoder:
        yield decoder.decode(b"", final=True)


def _open(path: Path) -> Any:
    return gzip.open(path) if signature(path).startswith(b"\x1f\x8b") else path.open("rb")


def _bytes(path: Path, size: int) -> Iterator[bytes]:
    with opening(path, "text, plain or gzipped"), _open(path) as file:
        while content := bytearray(file.read(size)):
            # Up to the end of a character, in steps that suit UTF-16 and UTF-32 too.
            while content[-1] > 127 and len(content) < size + 2**16 and (more := file.read(4)):
                content += more
            yield bytes(content)
