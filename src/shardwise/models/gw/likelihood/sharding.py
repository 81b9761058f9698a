"""Deal the converted events and injections into shards, holding one shard at a time."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardwise import runtime
from shardwise.io import storage
from shardwise.io.tables.spill import spill
from shardwise.models.analysis import Analysis
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood import layout
from shardwise.models.gw.reading import store
from shardwise.numerics.balance import balance
from shardwise.types import Arrays


def load_event(event: Mapping[str, Any], conversion: Conversion, most: int | None) -> Arrays:
    """In an order that depends on the event alone, so that all analyses keep the same samples."""
    samples = store.load(event["path"])
    rng = np.random.default_rng(zlib.crc32(event["name"].encode()))
    order = rng.permutation(len(samples["prior"]))[:most]
    return conversion.convert({name: values[order] for name, values in samples.items()})


def split(analysis: Analysis, facts: Facts) -> None:
    assert analysis.config.gw is not None
    conversion, rng = (
        Conversion(facts["modelled"], analysis.config.gw.columns),
        analysis.rng("shard"),
    )
    sizes = np.array([event["size"] for event in facts["events"]])
    assigned = balance(rng, sizes, analysis.shards)

    def dealt() -> Iterator[tuple[Arrays, np.ndarray]]:
        count = 0
        for path in facts["injections"]:
            converted = conversion.convert(store.load(path), of_injections=True)
            rows = np.column_stack(list(converted.values()))
            yield {"rows": rows}, rng.permutation(count + np.arange(len(rows))) % analysis.shards
            count += len(rows)

    with spill(dealt(), analysis.shards, analysis.folder("shards")) as files:
        spilled = [one["rows"] for one in files]
        shape = layout.common_shape(
            [np.append(sizes[assigned == k], one.shape[0]) for k, one in enumerate(spilled)]
        )
        for shard, one in enumerate(spilled):
            events = [facts["events"][index] for index in np.flatnonzero(assigned == shard)]
            rows = rng.permutation(np.fromfile(one.path, "<f8").reshape(one.shape))
            sets = [
                load_event(event, conversion, analysis.config.gw.max_samples) for event in events
            ]
            sets.append(dict(zip(conversion.columns, rows.T, strict=True)))
            meta = {
                "events": [event["name"] for event in events],
                "generated": facts["generated"] * len(rows) / facts["found"],
            }
            storage.save(
                analysis.shard_file(shard), layout.join(sets), meta | shape | runtime.usage()
            )
