"""The draws that make up the result, from either kind of refinement."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shardwise import storage
from shardwise.core import weights
from shardwise.plan import Plan
from shardwise.stages import records, stopping
from shardwise.storage import Arrays

if TYPE_CHECKING:
    import xarray as xr

_FEWEST_DRAWS = 4


@dataclass(frozen=True)
class Final:
    points: np.ndarray
    log_weights: np.ndarray
    log_target: np.ndarray
    values: Arrays
    """What `Problem.log_likelihood` gave at each point."""
    chosen: np.ndarray
    """The equally weighted posterior, as indices, one chain after another."""
    chains: int = 1
    # Only importance sampling has these.
    uncut_log_weights: np.ndarray | None = None
    log_proposal: np.ndarray | None = None
    broken: np.ndarray | None = None

    @cached_property
    def weights(self) -> np.ndarray:
        return weights.normalise(self.log_weights)

    def as_chains(self, values: Arrays) -> "xr.Dataset":
        """From one value for each of `chosen`."""
        from shardwise.results.outcome import dataset

        shape = (self.chains, len(self.chosen) // self.chains)
        return dataset(
            {n: v.reshape(shape + v.shape[1:]) for n, v in values.items()}, ("chain", "draw")
        )


def load_final(plan: Plan) -> Final:
    return _from_chains(plan) if plan.refines_by_mcmc else _from_rounds(plan)


def _from_chains(plan: Plan) -> Final:
    arrays, meta = storage.load(plan.chains_file)
    count, values = len(arrays["points"]), records.unpack("values", arrays)
    chosen = np.arange(count)
    return Final(
        arrays["points"], np.zeros(count), arrays["log_target"], values, chosen, meta["chains"]
    )


def _from_rounds(plan: Plan) -> Final:
    rounds, parts = stopping.finished_rounds(plan), []
    for round_ in range(len(rounds) - rounds[-1]["pooled"], len(rounds)):
        batch, weighed = (storage.load(f(round_))[0] for f in (plan.batch_file, plan.weights_file))
        one = records.as_round(batch, weighed)
        kept = records.pack("values", records.unpack("values", weighed))
        kept |= {name: weighed[name] for name in ("broken", "uncut", "log_target")}
        kept |= {
            "points": one.points,
            "log_weights": one.log_weights,
            "log_proposal": one.log_proposal,
        }
        parts.append({name: array[: len(one.points)] for name, array in kept.items()})
    pooled = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    chosen = np.zeros(0, dtype=int)
    if ess := rounds[-1]["ess"]:
        # No more draws than the weights are worth, with copies side by side, so that ArviZ sees
        # them as autocorrelation and does not report a larger sample than there is.
        size = max(int(ess), _FEWEST_DRAWS)
        chosen = weights.resample(
            plan.rng("resample"), weights.normalise(pooled["log_weights"]), size
        )
    uncut = np.where(
        np.isfinite(pooled["uncut"]), pooled["uncut"] - pooled["log_proposal"], -np.inf
    )
    return Final(
        pooled["points"],
        pooled["log_weights"],
        pooled["log_target"],
        records.unpack("values", pooled),
        chosen,
        uncut_log_weights=uncut,
        log_proposal=pooled["log_proposal"],
        broken=pooled["broken"],
    )
