"""A data frame or a dict from the Python API, as a file of rows and the constants beside them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.tables.totals import row_labels
from shardwise.types import Json


def separated(data: Any) -> tuple[dict[str, Any], Json]:
    """The longest arrays have an entry for each row. Scalars and shorter arrays are constants."""
    if not isinstance(data, Mapping):
        return dict(data.items()) | _row_names(data), {}
    lengths = {name: len(one) for name, one in data.items() if np.ndim(one)}
    if not lengths:
        raise InputError("`data`: no array has one entry per row. Add one.")
    rows = {name: data[name] for name, size in lengths.items() if size == max(lengths.values())}
    return rows, {name: one for name, one in data.items() if name not in rows}


def _row_names(data: Any) -> dict[str, Any]:
    """A frame's index is no column, but goes along without a name if it may mark totals."""
    levels = data.index.to_frame(index=False).items() if isinstance(data, pd.DataFrame) else ()
    for _, names in levels:
        if names.dtype.kind == "O" and any(row_labels(names.to_frame(0), [0]).values()):
            return {"": names}
    return {}


def as_file(data: dict[str, Any], folder: Path) -> Path:
    columns: dict[str, Any] = {}
    for name, given in data.items():
        # pandas' own arrays know the order of their categories, and their time zone.
        values = given.array if isinstance(given, pd.Series | pd.Index) else given
        if not isinstance(getattr(values, "dtype", None), pd.CategoricalDtype | pd.DatetimeTZDtype):
            values = np.asarray(given)
        if np.ma.is_masked(given):
            gap = np.nan if values.dtype.kind in "biuf" else None
            values = np.where(given.mask, gap, values)  # type: ignore[arg-type]
        if values.ndim not in (1, 2):
            raise InputError(
                f"`data`: '{name}' must have one entry or one vector per row. Pass a constant as "
                f"`arguments={{'{name}': {{'value': ...}}}}`."
            )
        if values.ndim == 2:
            columns |= {f"{name}[{index}]": one for index, one in enumerate(values.T)}
        else:
            columns[str(name)] = values
    frame = pd.DataFrame(columns)
    mixed = {name: "str" for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    # Parquet keeps the order of categories only if they are text.
    for name, column in frame.select_dtypes("category").items():
        frame[name] = column.cat.rename_categories(str)
    types = [[str(one), str(getattr(one, "ordered", ""))] for one in frame.dtypes]
    orders = [list(one.categories) for one in frame.dtypes if hasattr(one, "categories")]
    content = int(pd.util.hash_pandas_object(frame).sum())
    path = folder / f"data-{storage.digest(list(frame), types, orders, content)}.parquet"
    if not path.exists():
        with storage.atomic(path) as scratch:
            frame.astype(mixed).to_parquet(scratch)
    return path
