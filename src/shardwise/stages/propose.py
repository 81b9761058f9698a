"""Fit one round's proposal to everything learned so far, and draw the round's batch."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from shardwise import runtime, storage
from shardwise.core import rounds
from shardwise.core.gaussian import Gaussian
from shardwise.core.proposal import Proposal, Seed, first_proposal, next_proposal
from shardwise.core.regions import Scout
from shardwise.core.verdict import Probes
from shardwise.plan import Plan
from shardwise.stages import earlier, records
from shardwise.stages.emulation import emulation_of
from shardwise.storage import Arrays

_ANCHORS = 512
_DRAWS_FROM_EARLIER = 6000  # a good first proposal needs few draws to learn from


def run(plan: Plan, round_: int) -> None:
    rng = plan.rng("propose", round_)
    combined = storage.load(plan.consensus_file)[0]
    seed = Seed(*(records.unpack_mixture(name, combined) for name in ("pooled", "prior")))
    scouts = records.scouts_before(plan, round_)
    history = records.load_history(plan, round_)
    emulation = emulation_of(plan, round_)
    size = plan.config.draws_per_round or (
        emulation.batch_size() if emulation else _batch_size(plan, round_, history)
    )

    def from_weights(scouts: Sequence[Scout] = ()) -> Proposal:
        if round_:
            before = records.unpack("flow", storage.load(plan.batch_file(round_ - 1))[0])
            return next_proposal(rng, history, seed, scouts, before)
        if start := records.unpack("earlier", combined):
            return next_proposal(rng, [earlier.as_round(start)], seed, scouts)
        return first_proposal(Gaussian.fit(combined["draws"]), seed, scouts)

    given = rng, combined["draws"], seed, scouts, size, history, from_weights
    proposal = (emulation.proposal(*given) if emulation else None) or from_weights(scouts)
    points, component = proposal.sample_by_part(rng, size)
    points = np.nan_to_num(points).clip(-1e100, 1e100)
    arrays = {
        "points": points,
        "component": component,
        "log_proposal": proposal.log_density(points),
    }
    if round_ == 0:
        arrays = _with_anchors(rng, arrays, seed)
    else:
        origins = [records.load_round(plan, 0, anchors=True), *history]
        arrays |= records.pack("probes", asdict(Probes.choose(rng, origins, proposal.log_density)))

    arrays |= records.pack("flow", proposal.flow_arrays)
    arrays["scale_error"] = np.array(proposal.scale_error)
    gradients = rounds.gradient_count(points.shape[1], size) if plan.survey["gradients"] else 0
    meta = {
        "id": storage.digest(points[:8], size),
        "size": size,
        "gradients": gradients,
        "shares": proposal.shares,
    }
    storage.save(plan.batch_file(round_), arrays, meta | runtime.usage())


def _batch_size(plan: Plan, round_: int, history: list[rounds.Round]) -> int:
    ess = storage.load_meta(plan.weights_file(round_ - 1))["ess"] if history else 0.0
    efficiency = history[-1].efficiency if history else 0.0
    least = _DRAWS_FROM_EARLIER if plan.config.start_from else None
    return rounds.batch_size(
        plan.survey["dimension"], plan.config.target_ess, efficiency, ess, least
    )


def _with_anchors(rng: np.random.Generator, arrays: Arrays, seed: Seed) -> Arrays:
    """Points from where the shards went, evaluated once, to test every later proposal against.

    They come from the mixture fitted to the shards' draws. The draws themselves have no known
    density, and weighting them by that fit's raises false alarms in hierarchical models.
    """
    anchors = seed.pooled.sample(rng, _ANCHORS)
    extra = {
        "points": anchors,
        "component": np.full(len(anchors), -1),
        "log_proposal": seed.pooled.log_density(anchors),
    }
    return {name: np.concatenate([arrays[name], extra[name]]) for name in extra}
