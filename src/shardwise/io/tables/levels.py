"""A column's labels: which are levels, and the order that decides their codes."""

import json
import unicodedata
from itertools import repeat

import numpy as np
import pandas as pd

from shardwise import limits
from shardwise.errors import InputError, suggest
from shardwise.io.tables import cells, convert
from shardwise.io.tables.field import Field, Seen


def encode(
    values: pd.Series, field: Field, known: dict[str, int], seen: Seen, locate: cells.Locate
) -> np.ndarray:
    """Each cell's code in `known`, to which new labels are added as they appear."""
    rows, distinct = pd.factorize(values, use_na_sentinel=False)
    names = cells.spelled(pd.Series(distinct))
    order = cells.spelled(pd.Series(field.keys.get("order", []), dtype="str"))
    declared = set(order)
    if isinstance(values.dtype, pd.CategoricalDtype):
        stored = cells.spelled(pd.Series(values.cat.categories))
        seen.orders[tuple(dict.fromkeys(stored))] = bool(values.cat.ordered)
        if values.cat.ordered and not order:
            declared = set(stored)

    def where(name: str) -> str:
        return locate(int(np.argmax(rows == names.index(name))))

    codes = np.fromiter(map(known.get, names, repeat(np.nan)), float, len(names))
    unknown = np.flatnonzero(np.isnan(codes)).tolist()
    new = pd.Series(list(dict.fromkeys(names[at] for at in unknown)), dtype="str")
    for name, is_gap in zip(new.tolist(), cells.is_missing(new).tolist(), strict=True):
        if is_gap and not (name and name in declared):
            if field.keys.get("missing"):
                continue
            raise _missing(where(name), name, field)
        if order and name not in declared:
            raise InputError(
                f"{where(name)}: {name!r} is not in its `order` under `arguments`. "
                f"{suggest(name, order)} Correct it, or add it there."
            )
        twin = seen.spellings.setdefault(bare(name), name)
        if twin != name and not order:
            raise InputError(
                f"{where(name)}: {name!r} differs from {twin!r} only in letter case, spacing or a "
                f"full stop. If they are one level, spell them alike. If they are two, "
                f"{_list_them(field, twin, name)}"
            )
        known[name] = len(known)
        if len(known) > limits.MAX_LEVELS:
            remedy = convert.remedy(field.name, names[:100]) or "Use a coarser column."
            raise InputError(
                f"{where(name)}: more than {limits.MAX_LEVELS:,} distinct values, which is the "
                f"limit for groups and categories. {remedy}"
            )
    codes[unknown] = [known.get(names[at], np.nan) for at in unknown]
    return codes[rows]


def ordered_levels(
    where: str, found: list[str], field: Field, seen: Seen, passed: bool, groups: bool
) -> list[str]:
    """The config's order, or else the file's, or else the sorted one.

    A level of an ordered scale keeps its code even if no row has it. `passed` says whether the
    model receives the codes, and `groups` whether each level is a group of `group_by`.
    """
    present, ordered = set(found), "order" in field.keys or any(seen.orders.values())
    if "order" in field.keys:
        levels = cells.spelled(pd.Series(field.keys["order"]))
        if len(set(levels)) < len(levels):
            raise InputError(f"{where}: its `order` under `arguments` repeats a label. Remove one.")
    else:
        levels = max([[], *map(list, seen.orders)], key=len)
        agreed = present <= set(levels) and all(_within(one, levels) for one in seen.orders)
        if ordered and passed and not agreed:
            raise InputError(
                f"{where}: the parts of the table store different orders of its categories. State "
                f"one under `arguments`, as `{{codes: {field.name}, order: [...]}}`."
            )
        if not agreed:
            return cells.label_order(found)
    unused = [level for level in levels if level not in present]
    if unused and groups and ordered and passed:
        raise InputError(
            f"{where}: no row has the level {unused[0]!r}, so `group_by` would make an empty "
            "group. List only the others under `order`, or group by a copy of the column."
        )
    return levels if ordered and not groups else [level for level in levels if level in present]


def bare(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())


def _missing(where: str, name: str, field: Field) -> InputError:
    if not name:
        return cells.missing(where, name)
    return cells.MissingCellError(
        f"{where}: {name!r} marks a missing value. Fill it in, or remove the row. If it is a real "
        f"level, {_list_them(field, name)}"
    )


def _list_them(field: Field, *labels: str) -> str:
    column = field.name if field.name.isidentifier() else json.dumps(field.name, ensure_ascii=False)
    shown = ", ".join(json.dumps(label, ensure_ascii=False) for label in labels)
    return (
        f"list all the levels under `arguments`, as in `{column}: {{codes: {column}, "
        f"order: [{shown}, ...]}}`."
    )


def _within(order: tuple[str, ...], levels: list[str]) -> bool:
    remaining = iter(levels)
    return all(label in remaining for label in order)
