"""Deal the converted events and injections into shards, holding one shard at a time."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardwise import runtime, storage
from shardwise.gw import layout
from shardwise.gw.conversion import Conversion
from shardwise.gw.facts import Facts
from shardwise.gw.reading import store
from shardwise.model.plan import Plan
from shardwise.numerics.balance import balance
from shardwise.storage import Arrays
from shardwise.tables.spill import spill


def load_event(event: Mapping[str, Any], conversion: Conversion, most: int | None) -> Arrays:
    """In an order that depends on the event alone, so that all analyses keep the same samples."""
    samples = store.load(event["path"])
    rng = np.random.default_rng(zlib.crc32(event["name"].encode()))
    order = rng.permutation(len(samples["prior"]))[:most]
    return conversion.convert({name: values[order] for name, values in samples.items()})


def split(plan: Plan, facts: Facts) -> None:
    assert plan.config.gw is not None
    conversion, rng = Conversion(facts["modelled"], plan.config.gw.columns), plan.rng("shard")
    sizes = np.array([event["size"] for event in facts["events"]])
    assigned = balance(rng, sizes, plan.shards)

    def dealt() -> Iterator[tuple[Arrays, np.ndarray]]:
        count = 0
        for path in facts["injections"]:
            converted = conversion.convert(store.load(path), of_injections=True)
            rows = np.column_stack(list(converted.values()))
            yield {"rows": rows}, rng.permutation(count + np.arange(len(rows))) % plan.shards
            count += len(rows)

    with spill(dealt(), plan.shards, plan.folder("shards")) as files:
        spilled = [one["rows"] for one in files]
        shape = layout.common_shape(
            [np.append(sizes[assigned == k], one.shape[0]) for k, one in enumerate(spilled)]
        )
        for shard, one in enumerate(spilled):
            events = [facts["events"][index] for index in np.flatnonzero(assigned == shard)]
            rows = rng.permutation(np.fromfile(one.path, "<f8").reshape(one.shape))
            sets = [load_event(event, conversion, plan.config.gw.max_samples) for event in events]
            sets.append(dict(zip(conversion.columns, rows.T, strict=True)))
            meta = {
                "events": [event["name"] for event in events],
                "generated": facts["generated"] * len(rows) / facts["found"],
            }
            storage.save(plan.shard_file(shard), layout.join(sets), meta | shape | runtime.usage())
