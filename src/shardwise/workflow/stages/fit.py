"""Fit every dataset of one shard on its own (`mode: each`), many chains at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import runtime
from shardwise.inference import diagnostics
from shardwise.inference.nuts.running import run_nuts
from shardwise.inference.nuts.sampler import Nuts, Start, Tuning
from shardwise.inference.starts import find_starts
from shardwise.io import storage
from shardwise.models.description import Fits
from shardwise.models.sites import site_log_prob
from shardwise.models.table.model import TableModel
from shardwise.models.table.rows import RowDensity
from shardwise.program.compiled import Function, by_shape
from shardwise.program.devices import Devices
from shardwise.types import Arrays
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.plan import Plan
from shardwise.workflow.progress import Progress
from shardwise.workflow.stages import chain_settings
from shardwise.workflow.stages.reuse import reused

_LANES = 64
_ROWS_PER_DEVICE = 2**15


@dataclass(frozen=True)
class _Pack:
    """Datasets that one compiled program serves."""

    members: np.ndarray
    rows: int


def run(plan: Plan, shard: int) -> None:
    plan.require_unchanged("fits", "samples")
    rows = storage.load(plan.shard_file(shard))[0]["rows"]
    rows = rows[np.argsort(rows[:, -1], kind="stable")]
    datasets, first = np.unique(rows[:, -1].astype(int), return_index=True)
    tables = np.split(rows[:, :-1], first[1:])
    fitter = reused(plan, "fitter", lambda: _Fitter(plan))

    target = plan.fits_file(shard)
    packs = list(_packs(fitter.fits, fitter.density.style, datasets))
    checkpoints = [
        Checkpoint(target.with_suffix(f".{index}.checkpoint")) for index in range(len(packs))
    ]
    failures: dict[int, str] = {}
    results = []
    for index, (pack, checkpoint) in enumerate(zip(packs, checkpoints, strict=True)):
        meta = {"most_rows": pack.rows, "unpadded": pack.rows in fitter.fits.unpadded}
        data = [fitter.density.load({"rows": tables[member]}, meta) for member in pack.members]
        with Progress.of_job(plan, "fit", shard) as progress:
            result = fitter.fit(
                plan.rng("fit", shard, index), data, pack.rows, checkpoint, progress
            )
        for failed in np.flatnonzero(~result["fitted"]):
            failures[int(datasets[pack.members[failed]])] = fitter.explain(data[failed])
        results.append(result | {"datasets": datasets[pack.members]})
    arrays = {name: np.concatenate([one[name] for one in results]) for name in results[0]}
    storage.save(target, arrays, {"failures": failures} | runtime.lap())
    for checkpoint in checkpoints:
        checkpoint.remove()


def _packs(fits: Fits, style: str, datasets: np.ndarray) -> Iterator[_Pack]:
    everywhere = np.array(fits.rows)
    if style == "padded":
        # Bands a factor of eight wide bound both the padding and the number of compilations.
        bands = np.floor(np.log(everywhere.max() / np.maximum(everywhere, 32)) / np.log(8)).clip(0)
        bands = np.where(np.isin(everywhere, fits.unpadded), -everywhere, bands)
    else:
        bands = everywhere if style == "plain" else np.arange(len(everywhere))
    for band in np.unique(bands[datasets]):
        yield _Pack(np.flatnonzero(bands[datasets] == band), int(everywhere[bands == band].max()))


def _at(x: jax.Array, data: list[jax.Array], function: Function) -> Any:
    return function(x, data)


_at_points = jax.jit(jax.vmap(_at, (0, 0, None)))
_at_draws = jax.jit(jax.vmap(jax.vmap(_at, (0, None, None)), (0, 0, None)))


@lru_cache(maxsize=8)
def _sampler(tuning: Tuning, devices: Devices, lanes: int) -> Nuts:
    """The model is an argument of its programs, so a later fit of the same shapes finds them."""
    return Nuts(_at, tuning, devices=devices, lanes=lanes)


class _Fitter:
    def __init__(self, plan: Plan) -> None:
        assert plan.description.fits is not None
        self.fits = plan.description.fits
        self.density: RowDensity = TableModel(plan).rows
        dense = self.density.program.layout.dimension <= 10
        self.tuning = Tuning(**chain_settings.of_fits(plan), dense_mass=dense)
        self._given = plan.description.starts.get("sampling")
        self._traced_joint, self._traced_report = by_shape(self._joint), by_shape(self._report)

    def fit(
        self,
        rng: np.random.Generator,
        data: list[Any],
        rows: int,
        checkpoint: Checkpoint,
        progress: Progress,
    ) -> Arrays:
        per = self.tuning.chains
        like = np.zeros(self.density.program.layout.dimension), data[0]
        joint, report = self._traced_joint(*like), self._traced_report(*like)
        own = [np.repeat(one, per, axis=0) for one in zip(*map(jax.tree.leaves, data), strict=True)]
        count = len(data) * per
        points, values = find_starts(
            rng,
            lambda x: np.array(_at_points(x, own, joint)),
            self.fits.space,
            count,
            given=self._given,
        )
        lanes = int(np.clip(min(_ROWS_PER_DEVICE // rows, count // 2), 1, _LANES))
        nuts = _sampler(self.tuning, Devices.local(), lanes)
        start = Start(rng.integers(2**31, size=count), points, own)
        chains = run_nuts(nuts, start, nuts.devices.share(joint), checkpoint, progress)

        def by_dataset(values: Any) -> np.ndarray:
            return np.array(values).reshape(len(data), per, *values.shape[1:])

        fitted = by_dataset(np.isfinite(values)).all(axis=1)
        draws = by_dataset(chains.draws)
        last = np.array(chains.draws[:, -1])
        result = jax.tree.map(by_dataset, _at_draws(chains.draws, own, report)) | {
            "last_points": by_dataset(last),  # for the audit
            "last_log_density": by_dataset(_at_points(last, own, joint)),
            "r_hat": np.array([diagnostics.worst_r_hat(one) for one in draws]),
            "ess": np.array([diagnostics.effective_sizes(one).min() for one in draws]),
            "divergent_fraction": by_dataset(chains.diverging).mean(axis=(1, 2)),
        }
        for array in result.values():
            array[~fitted] = np.nan
        return result | {"fitted": fitted}

    def explain(self, data: Any) -> str:
        x = jnp.array(self.fits.space.prior_mean)
        culprit = self.density.culprit(self.density.prior.constrain(x), data)
        return f"{culprit} is zero or NaN at every starting point tried"

    def _joint(self, x: jax.Array, data: Any) -> jax.Array:
        # Unlike a shard's, a dataset's prior may depend on its own rows.
        parameters, _, prior = self.density.program.prior(x, self.density.arguments(data))
        return sum(prior.values()) + self.density.log_likelihood(parameters, data)

    def _report(self, x: jax.Array, data: Any) -> dict[str, jax.Array]:
        layout = self.density.program.layout
        trace = self.density.program.trace(x, self.density.arguments(data))
        values = {
            f"draws/{name}": jnp.asarray(trace[name]["value"], float)
            for name in [*layout.free, *layout.derived]
        }
        if linked := self.fits.linked:
            values["log_prior"] = jnp.asarray(sum(site_log_prob(trace[n]).sum() for n in linked))
        return values
