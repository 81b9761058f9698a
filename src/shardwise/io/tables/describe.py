"""What each of a model's arguments receives, in a line."""

import numpy as np

from shardwise.io.tables.binding import Binding
from shardwise.io.tables.scan import Scan

_LEVELS_SHOWN, _LONGEST_TEXT = 6, 40
_WORDS = {bool: "boolean", int: "integer", float: "float"}


def describe(binding: Binding, scan: Scan, *, is_concrete: bool = False) -> dict[str, str]:
    lines = {n: _column(n, at, binding, scan, is_concrete) for n, at in binding.columns.items()}
    lines |= {name: f"constant, {_short(repr(one))}" for name, one in binding.constants.items()}
    lines |= dict.fromkeys(binding.row_counts, "integer, the number of rows")
    for name, column in binding.level_counts.items():
        lines[name] = f"integer, {len(binding.levels[column]):,}, the levels of '{column}'"
    return lines


def _column(
    argument: str, at: int | list[int], binding: Binding, scan: Scan, is_concrete: bool
) -> str:
    dtype, values = binding.dtype(at), scan.sample[:, at]
    line = f"{_WORDS[dtype]}, {_span(values, dtype)}"
    if isinstance(at, list):
        first, last = (binding.fields[place][0] for place in (at[0], at[-1]))
        return f"{line}, in {len(at):,} columns from '{first}' to '{last}'"
    name, coded, keys = binding.fields[at]
    if coded:
        levels = binding.levels[name]
        is_text = argument in {*binding.text, *binding.framed} or (
            argument in binding.compared and not is_concrete
        )
        places = sorted({*range(len(levels))[:_LEVELS_SHOWN], len(levels) - 1})
        shown = [_short(levels[at]) if is_text else f"{at} = {_short(levels[at])}" for at in places]
        if len(shown) > _LEVELS_SHOWN:
            shown[_LEVELS_SHOWN - 2 : -1] = ["…"]
        counted = "1 level" if len(levels) == 1 else f"{len(levels):,} levels"
        line = f"{'labels' if is_text else 'codes'} of {counted}, {', '.join(shown)}"
    elif dtype is int and at in binding.booleans + scan.integral:
        line += f", from {'booleans' if at in binding.booleans else 'whole floats'}"
    line += f" {keys['unit']}" if "unit" in keys else ""
    line += f" since {keys['since']}" if "since" in keys else ""
    return line if name == argument else f"{line} (column '{name}')"


def _span(values: np.ndarray, dtype: type) -> str:
    if (gaps := np.isnan(values)).any():
        return "all missing" if gaps.all() else f"{_span(values[~gaps], dtype)}, or missing"
    ends = [dtype(end) for end in dict.fromkeys([values.min(), values.max()])]
    shown = [f"{end:.6g}" if dtype is float else str(end) for end in ends]
    return f"always {shown[0]}" if len(ends) == 1 else " to ".join(shown)


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else line[: _LONGEST_TEXT - 1] + "…"
