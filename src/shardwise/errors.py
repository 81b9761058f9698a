"""The failures that shardwise explains in one message, and the exit statuses."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from traceback import extract_tb

EXIT_TRUSTED = 0
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_UNTRUSTED = 3
CAUSES = {EXIT_FAILED: "error: ", EXIT_BAD_INPUT: "input error: "}
"""How the last line of a failed job's log begins."""


class ShardwiseError(Exception):
    """A failure whose message is complete: it is shown without a traceback."""

    exit_status = EXIT_FAILED


class InputError(ShardwiseError, ValueError):
    """The config, data or model is at fault. The message names the file, field and fix."""

    exit_status = EXIT_BAD_INPUT


class DamagedFileError(ShardwiseError):
    """A file that shardwise wrote cannot be read back."""


@contextmanager
def exit_refused() -> Iterator[None]:
    """Around whatever runs the user's code, whose `sys.exit(0)` would pass for success."""
    try:
        yield
    except SystemExit as error:
        frames = [one for one in extract_tb(error.__traceback__) if one.filename[0] != "<"]
        raise InputError(
            f"{frames[-1].filename}, line {frames[-1].lineno}: {exit_problem(error)}"
        ) from None


def exit_problem(error: SystemExit) -> str:
    return (
        f"the code exits, with {error.code!r:.300}. Remove the exit, or move a script's own steps "
        'under `if __name__ == "__main__":`.'
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    names = list(by_lower.values())
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"The choices are: {', '.join(names[:20])}{more}."
