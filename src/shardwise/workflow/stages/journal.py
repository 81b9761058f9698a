"""The checkpoints of refinement, and the time that each of its steps took."""

import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from shardwise import runtime
from shardwise.core.pool import Evaluated, Pool
from shardwise.errors import DamagedFileError
from shardwise.inference import verdict
from shardwise.inference.loop import Asked
from shardwise.inference.state import History, Merged, Query
from shardwise.io import records, storage
from shardwise.types import Json
from shardwise.workflow.plan import Plan

_STEPS = {Merged: "combine", Query: "propose", Asked: "propose"}


class FileJournal:
    def __init__(self, plan: Plan, pool: Pool) -> None:
        self.plan, self.pool = plan, pool
        self.used: list[tuple[str, Json]] = []
        self.pooled_ess: list[float] = []
        self.checked = 0
        """The points at which the rounds' checks needed the likelihood."""
        self.attempt = ""

    def start(self, attempt: str) -> None:
        """The rounds begin anew, with another likelihood. Each such has a folder of its own."""
        for number in range(len(self.pooled_ess)):
            self.plan.round_note(number).unlink(missing_ok=True)
        self.attempt, self.pooled_ess = attempt, []

    def keep[T](self, number: int, kind: type[T], compute: Callable[[], T], check: str = "") -> T:
        """Round −1 is the merge."""
        path = self._file(number, kind, check)
        try:
            record, meta = records.load(path, kind)
        except (FileNotFoundError, DamagedFileError):
            if not check:
                self._forget_after(number, kind)
            records.save(path, compute(), {"used": self._lap()})
            # Read back, so that a run goes on from the very same arrays as one that resumes.
            record, meta = records.load(path, kind)
        if isinstance(record, Asked) and number >= 0:
            self.checked += len(record.points)
        step = "mcmc" if getattr(record, "chains", None) else _STEPS.get(kind, "evaluate")
        self.used.append((step, meta["used"]))
        return record

    def note(self, history: History, found: verdict.Verdict) -> None:
        self.pooled_ess.append(found.ess)
        shown = {"ess": found.ess, "least_ess": found.least_ess, "pareto_k": found.pareto_k}
        chains = history[-1].query.chains
        shown |= {"draws": chains.kept.diverging.size if chains else history[-1].size}
        shown |= found.of_chains
        warning = {"warning": verdict.first_nan(history, len(history) - 1)}
        storage.write_json(self.plan.round_note(len(history) - 1), shown | warning)
        self.charge("reduce")

    def charge(self, step: str) -> None:
        self.used.append((step, self._lap()))

    def _lap(self) -> Json:
        others, self.pool.used_elsewhere = self.pool.used_elsewhere, runtime.added([])
        return runtime.added([runtime.lap(), others])

    def _file(self, number: int, kind: type, check: str = "") -> Path:
        folder, name = self._folder(number), kind.__name__.lower()
        return folder / (f"check-{check}-{name}.npz" if check else f"{name}.npz")

    def _folder(self, number: int) -> Path:
        return self.plan.round_folder(number, self.attempt)

    def _forget_after(self, number: int, kind: type) -> None:
        if kind is Query:
            self._file(number, Evaluated).unlink(missing_ok=True)
            for path in self._folder(number).glob("check-*.npz"):
                path.unlink()
        for later in map(self._folder, count(number + 1)):
            if not later.exists():
                break
            shutil.rmtree(later)
