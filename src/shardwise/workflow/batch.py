"""Several analyses from one config (`analyses`). Each has a plan and a folder of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import BaseFileLock

from shardwise.io import storage
from shardwise.io.config import Config, unused
from shardwise.models.analysis import work_folder
from shardwise.models.kinds import product_names
from shardwise.workflow import folder, ownership
from shardwise.workflow.plan import (
    BATCH_RESULTS,
    RESULTS,
    Plan,
    batch_file,
    batch_products,
    manifest_file,
    plan_file,
)
from shardwise.workflow.stages import manifests


def _product_names(plan: Plan) -> list[str]:
    return product_names({"mode": plan.config.mode, "gw": plan.config.gw})


@dataclass(frozen=True)
class Batch:
    """What a config asks for. Without `analyses` it is one plan, in `output` itself."""

    output: Path
    plans: list[Plan]

    @classmethod
    def load(cls, output: Path) -> Self:
        index = batch_file(output)
        names = storage.read_json(index)["analyses"] if index.exists() else [""]
        return cls(output.resolve(), [Plan.load(output / name) for name in names])

    @staticmethod
    def is_stored(output: Path) -> bool:
        return batch_file(output).exists() or plan_file(output).exists()

    @property
    def is_compared(self) -> bool:
        return self.plans[0].output != self.output

    @property
    def key(self) -> str:
        return storage.digest([[plan.output.name, plan.keys["results"]] for plan in self.plans])

    @property
    def result_files(self) -> list[Path]:
        if not self.is_compared:
            return self.plans[0].result_files
        return [self.output / name for name in BATCH_RESULTS]

    @property
    def product_files(self) -> list[Path]:
        """Those that the config asks for."""
        wanted = [plan for plan in self.plans if plan.config.products]
        files = [plan.output / name for plan in wanted for name in _product_names(plan)]
        own = self._own_products if wanted and self.is_compared else []
        return [*files, *(self.output / name for name in own)]

    @property
    def _own_products(self) -> list[str]:
        return batch_products(any(plan.base for plan in self.plans))

    @property
    def missing_products(self) -> list[Path]:
        """Any that is there belongs to the posterior, for it is set aside with the posterior."""
        return [path for path in self.product_files if not path.exists()]

    @property
    def manifest_file(self) -> Path:
        return manifest_file(self.output)

    @property
    def inputs(self) -> list[str]:
        return [name for plan in self.plans for name in plan.description.files]

    def log_file(self, job: str) -> Path:
        return self.output / "logs" / f"{job}.log"

    def notes(self, driver: str) -> str:
        """On the `cluster` settings that this way of running has no use for, and on the lock."""
        found = [note for plan in self.plans for note in unused.by_driver(plan.config, driver)]
        found += folder.lock_notes(self.output.resolve())
        return "".join(f"Note: {note}\n" for note in dict.fromkeys(found))

    def require_room(self) -> None:
        """Refuse a run that would replace a file of the user's."""
        for plan in self.plans:
            ownership.require_room(plan.output, [*RESULTS, *_product_names(plan)], self.inputs)
        if self.is_compared:
            ownership.require_room(self.output, [*BATCH_RESULTS, *self._own_products], self.inputs)

    def compare(self) -> None:
        from shardwise.workflow.stages import compare  # slow to import

        compare.run({one.output.name: one.output for one in self.plans}, self.result_files)
        manifests.write(self.manifest_file, self.key, self.result_files)

    def adopt(self) -> list[BaseFileLock]:
        """The caller holds the lock of `output`. Returns those of the analyses, to be kept."""
        locks = [folder.lock(plan.output) for plan in self.plans if self.is_compared]
        for plan in self.plans:
            folder.adopt(plan)
        if not self.is_compared:
            batch_file(self.output).unlink(missing_ok=True)
            return locks
        folder.tidy(self.output)
        finished = all(plan.manifest_file.exists() for plan in self.plans)
        if not (finished and manifests.holds(self.manifest_file, self.key, self.result_files)):
            folder.set_results_aside(self.output, self.inputs)
        variants = [plan.output.name for plan in self.plans if plan.base]
        index = {"analyses": [plan.output.name for plan in self.plans], "variants": variants}
        storage.write_json(batch_file(self.output), index)
        return locks


def begin(config: Config, check: Callable[[Config], list[Plan]]) -> tuple[Batch, BaseFileLock]:
    """Check the input and lock the output folder.

    Bad input must leave nothing behind, so a new folder is locked only after the check.
    """
    output = Path(config.output)
    held = folder.lock(output) if work_folder(output).is_dir() else None
    try:
        return Batch(output, check(config)), held or folder.lock(output)
    except BaseException:
        if held:
            held.release()
        raise
