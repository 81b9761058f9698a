"""The order of a column's labels, which decides their codes."""

import pandas as pd

from shardwise.errors import InputError
from shardwise.tables import cells
from shardwise.tables.table import Field, Seen


def ordered_levels(
    where: str, found: list[str], field: Field, seen: Seen, passed: bool, groups: bool
) -> list[str]:
    """The config's order, or else the file's, or else the sorted one.

    A level of an ordered scale keeps its code even if no row has it. `passed` says whether the
    model receives the codes, and `groups` whether each level is a group of `group_by`.
    """
    present, ordered = set(found), bool(field.keys) or any(seen.orders.values())
    if field.keys:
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


def _within(order: tuple[str, ...], levels: list[str]) -> bool:
    remaining = iter(levels)
    return all(label in remaining for label in order)
