"""How the statistics of several shards become those of all the data."""

import numpy as np


def is_minimum(name: str) -> bool:
    return name.rpartition("/")[2].startswith("least_")


def merge(total: dict[str, np.ndarray], more: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In float64. Statistics add, except those named `least_…`."""
    merged = dict(total)
    with np.errstate(invalid="ignore", over="ignore"):
        for name, values in more.items():
            join = np.minimum if is_minimum(name) else np.add
            values = values.astype(np.float64)
            merged[name] = join(total[name], values) if name in total else values
    return merged


def pack[T](prefix: str, arrays: dict[str, T]) -> dict[str, T]:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def unpack[T](prefix: str, arrays: dict[str, T]) -> dict[str, T]:
    start = f"{prefix}/"
    return {name.removeprefix(start): v for name, v in arrays.items() if name.startswith(start)}
