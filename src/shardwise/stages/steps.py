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
    """Each step's jobs, which may run at once. It ends after a round that is last, or not done."""
    shards = range(plan.shards)
    yield [Job("shard", (), [plan.shard_file(k) for k in shards])]
    if plan.has_fits:
        yield [Job("fit", (k,), [plan.fits_file(k)], k) for k in shards]
    if not plan.has_rounds:
        return
    yield [Job("sample", (k,), [plan.samples_file(k)], k) for k in shards]
    yield [Job("combine", (), [plan.consensus_file])]
    for r in count():
        yield [Job("propose", (r,), [plan.batch_file(r)])]
        yield [Job("evaluate", (r, k), [plan.statistics_file(r, k)], k) for k in shards]
        yield [Job("reduce", (r,), [plan.weights_file(r)])]
        if not plan.weights_file(r).exists() or stopping.is_last(plan, r):
            return


def all_steps(plan: Plan) -> Iterator[list[Job]]:
    yield from before_results(plan)
    yield [Job("results", (), [*plan.result_files, plan.receipt_file])]
