"""Converted events and injections on disk, so that each input file is read only once.

A file's entry is named by its path, size and change time, and by the settings that affect it.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from shardwise.errors import DamagedFileError, InputError
from shardwise.io import storage
from shardwise.models.gw.columns import COLUMNS
from shardwise.models.gw.coverage import gaps
from shardwise.models.gw.reading.injections import Piece
from shardwise.numerics.lattice import even_quantiles
from shardwise.types import Arrays, Json

_INDEX_FORMAT = 4
type Item = tuple[Arrays | None, Json]
"""Samples, and what the index says of them. An event that could not be converted has none."""


@dataclass(frozen=True)
class Store:
    folders: Sequence[Path]
    """Entries are looked for in each, and written to the first."""

    def entry(self, source: Path | None, options: Json, read: Callable[[], Iterable[Item]]) -> Json:
        """The index of `source`: its `hash`, and its `items`, each with its samples' `path`."""
        key = _key(source, options)
        for folder in self.folders:
            if index := _sound_index(folder / key):
                return index
        folder, items = self.folders[0] / key, []
        for number, (samples, facts) in enumerate(read()):
            if samples is not None:
                columns = [name for name in COLUMNS if name in samples]
                columns += sorted(samples.keys() - set(columns))
                table = np.array([samples[name] for name in columns])
                storage.save(folder / f"{number}.npz", {"table": table}, {"columns": columns})
                content = hashlib.sha256(table.tobytes()).hexdigest()[:16]
                facts |= {"columns": columns, "size": table.shape[1], "digest": content}
            items.append(facts)
        index = {"hash": storage.file_hash(source) if source else None, "items": items}
        if key != _key(source, options):
            raise InputError(f"{source} changed while it was read. Run the same command again.")
        storage.write_json(folder / "index.json", index)
        return _with_paths(folder, storage.plain(index))


def load(path: str) -> Arrays:
    arrays, meta = storage.load(Path(path))
    return dict(zip(meta["columns"], arrays["table"], strict=True))


def load_some(paths: Sequence[str], most: int) -> Arrays:
    """Injections from all over these pieces, with `prior` lowered to stand for them all.

    Their spacing has no period, which would leave holes in a grid or in Sobol's sequence.
    """
    some: Arrays = {}
    marks, share = np.zeros(0), 1.0
    for own in map(load, paths):
        marks = np.append(marks, even_quantiles(len(own["prior"]), 1))
        while np.sum(kept := marks < share) > 2 * most:
            share /= 2
        some = {name: np.append(some.get(name, []), values)[kept] for name, values in own.items()}
        marks = marks[kept]
    return some | {"prior": some["prior"] * share}


def event_item(name: str, samples: Arrays, **facts: object) -> Item:
    mass, redshift = samples["mass_1"], samples["redshift"]
    ratios = np.sort(samples["mass_ratio"]).astype(np.float16)
    return samples, facts | {
        "name": name,
        "reach": [-np.max(mass * samples["mass_ratio"]), mass.min(), redshift.min()],
        "centre": [np.median(mass), np.median(redshift)],
        "ranges": gaps.bulk(samples),
        "spread": [mass.std(), redshift.std()],
        "likeness": storage.digest(
            np.round(mass.mean(), 1), hashlib.sha256(ratios.data).hexdigest()
        ),
    }


def injection_items(pieces: Iterable[Piece]) -> Iterator[Item]:
    for piece in pieces:
        facts = dict(vars(piece))
        yield facts.pop("found"), facts


def _key(source: Path | None, options: Json) -> str:
    return storage.digest(version("shardwise"), _INDEX_FORMAT, options, _signature(source))


def _signature(source: Path | None) -> list[object]:
    if source is None:
        return []
    status = source.stat()
    return [str(source), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _sound_index(folder: Path) -> Json | None:
    try:
        index = _with_paths(folder, storage.read_json(folder / "index.json"))
        for item in index["items"]:
            if "size" in item:
                storage.verify(Path(item["path"]))
    except (FileNotFoundError, DamagedFileError):
        return None
    return index


def _with_paths(folder: Path, index: Json) -> Json:
    items = [one | {"path": str(folder / f"{at}.npz")} for at, one in enumerate(index["items"])]
    return index | {"items": items}
