"""How the objects of refinement are laid out in files."""

from dataclasses import asdict

import numpy as np

from shardwise import storage
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture
from shardwise.core.regions import Scout
from shardwise.core.rounds import RECENT, Round
from shardwise.plan import Plan
from shardwise.storage import Arrays


def pack(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def unpack(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): v for name, v in arrays.items() if name.startswith(start)}


def pack_mixture(prefix: str, mixture: Mixture) -> Arrays:
    return pack(prefix, asdict(mixture))


def unpack_mixture(prefix: str, arrays: Arrays) -> Mixture:
    return Mixture(**unpack(prefix, arrays))


def pack_scouts(scouts: list[Scout]) -> Arrays:
    columns = {
        "mean": [scout.shape.mean for scout in scouts],
        "root": [scout.shape.root for scout in scouts],
        **{key: [getattr(scout, key) for scout in scouts] for key in ("chains", "best", "settled")},
    }
    return pack("scouts", {name: np.array(values) for name, values in columns.items()})


def unpack_scouts(arrays: Arrays) -> list[Scout]:
    columns = unpack("scouts", arrays).values()
    return [
        Scout(Gaussian(mean, root), int(chains), float(best), bool(settled))
        for mean, root, chains, best, settled in zip(*columns, strict=True)
    ]


def as_round(batch: Arrays, weighed: Arrays, *, anchors: bool = False) -> Round:
    """A round's own draws, or the anchors that the first round also evaluates."""
    count = int(np.sum(batch["component"] >= 0))
    part = slice(count, None) if anchors else slice(count)
    return Round(
        batch["points"][part],
        batch["log_proposal"][part],
        weighed["log_target"][part],
        None if anchors else weighed.get("gradients"),
        float(batch.get("scale_error", 0.0)),
    )


def load_round(plan: Plan, round_: int, *, anchors: bool = False) -> Round:
    batch, weighed = (storage.load(f(round_))[0] for f in (plan.batch_file, plan.weights_file))
    return as_round(batch, weighed, anchors=anchors)


def load_history(plan: Plan, before: int) -> list[Round]:
    return [load_round(plan, round_) for round_ in range(max(0, before - RECENT), before)]


def scouts_before(plan: Plan, round_: int) -> list[Scout]:
    source = plan.weights_file(round_ - 1) if round_ else plan.consensus_file
    return unpack_scouts(storage.load(source)[0])
