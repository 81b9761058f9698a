"""The jobs of a run in order, for whatever drives or inspects it outside Snakemake."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from shardwise.plan import Plan
from shardwise.stages import stopping


@dataclass(frozen=True)
class Job:
    stage: str
    indices: tuple[int, ...]
    outputs: list[Path]
    shard: int | None = None

    @property
    def done(self) -> bool:
        return all(path.exists() for path in self.outputs)


def before_results(plan: Plan) -> Iterator[list[Job]]:
    """Each step's jobs, which may run at once. It ends early at a round that is not done."""
    shards = range(plan.shards)
    yield [Job("shard", (), [plan.shard_file(k) for k in shards])]
    if plan.has_fits:
        yield [Job("fit", (k,), [plan.fits_file(k)], k) for k in shards]
    if not plan.has_rounds:
        return
    if plan.has_samples:
        yield [Job("sample", (k,), [plan.samples_file(k)], k) for k in shards]
    yield [Job("combine", (), [plan.consensus_file])]
    if plan.refines_by_mcmc:
        yield [Job("mcmc", (), [plan.chains_file])]
    for r in () if plan.refines_by_mcmc else count():
        yield [Job("propose", (r,), [plan.batch_file(r)])]
        yield [Job("evaluate", (r, k), [plan.statistics_file(r, k)], k) for k in shards]
        yield [Job("reduce", (r,), [plan.weights_file(r)])]
        if not plan.weights_file(r).exists():
            return
        if stopping.is_last(plan, r):
            break
    if plan.has_inspection:
        yield [Job("inspect", (k,), [plan.inspection_file(k)], k) for k in shards]


def all_steps(plan: Plan) -> Iterator[list[Job]]:
    yield from before_results(plan)
    yield [Job("results", (), [*plan.result_files, plan.receipt_file])]
