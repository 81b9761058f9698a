"""A calibration's plan and files. It has a folder of its own, so a run can go on beside it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shardwise import runtime
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.models.analysis import work_folder
from shardwise.models.kinds import mocks_of
from shardwise.types import Json
from shardwise.workflow import check, folder, ownership
from shardwise.workflow.plan import Plan, store_folder

FEWEST_FITS, MOST_FITS = 10, 100_000
_DEFAULTS = {"target_ess": 400, "max_rounds": 10}
"""A rank then errs by 0.025 at most, which thousands of fits would be needed to see. Rounds grow,
so a hopeless fit would cost as much as all the others."""
_USUAL_SHARDS = 4


@dataclass(frozen=True)
class Study:
    plan: Plan
    """Of the user's own analysis, in `work/calibration`."""

    @classmethod
    def begin(cls, config: Config, fits: int) -> Self:
        """Check the input, simulate once, and store the plan."""
        _require_suitable(config, fits)
        output = Path(config.output)
        own = work_folder(output) / "calibration"
        changed: Json = {"output": str(own), "products": False, "start_from": None}
        changed |= {
            key: one for key, one in _DEFAULTS.items() if key not in config.model_fields_set
        }
        config = config.model_copy(update=changed)
        storage.require_writable(own, "Name another folder as `output`.")
        with runtime.private_files(output):
            plan = check.make_plan(config, stores=[store_folder(own), store_folder(output)])
        if improper := plan.description.improper:
            raise InputError(
                f"No truth can be drawn from the prior of {', '.join(improper)}, which is improper "
                "or cannot be normalised. Give it a proper one."
            )
        with runtime.double_precision(), storage.scratch_folder() as scratch:
            mocks = mocks_of(plan)
            mocks.draw(plan.rng("calibrate", 0), scratch)
        headline = f"{fits:,} fits, each with a truth from the prior, of {mocks.headline}"
        # Data that need no more than the usual number of shards are quicker in one.
        shards = config.shards or (plan.shards if plan.shards > _USUAL_SHARDS else 1)
        described = replace(plan.description, headline=headline, shards=shards, notes=[])
        study = cls(
            replace(plan, description=described, provenance=plan.provenance | {"fits": fits})
        )
        for path in study.result_files:
            ownership.require_replaceable(path, b"reasons,format_version", plan.description.files)
        with folder.lock(own):
            study.plan.save()
        return study

    @property
    def fits(self) -> int:
        return int(self.plan.provenance["fits"])

    @property
    def output(self) -> Path:
        """The user's."""
        return self.plan.output.parents[1]

    @property
    def result_files(self) -> list[Path]:
        return [self.output / f"calibration.{kind}" for kind in ("csv", "pdf", "json")]

    @property
    def key(self) -> str:
        return storage.digest(self.plan.keys, self.fits)

    def adopt(self) -> None:
        """The caller holds the lock. Results of another study must not pass for this one's."""
        folder.tidy(self.plan.output)
        for path in self.plan.done_file("").parent.glob("*"):
            path.unlink()
        for path in map(self.plan.calibration_file, range(self.fits)):
            folder.keep_if_sound(path)
        old = [path for path in self.result_files if path.exists()]
        if ownership.record(self.result_files[-1]).get("key") != self.key:
            ownership.set_aside(self.output, old)


def _require_suitable(config: Config, fits: int) -> None:
    if not FEWEST_FITS <= fits <= MOST_FITS:
        raise InputError(f"`--fits`: give a number from {FEWEST_FITS} to {MOST_FITS:,}.")
    if config.analyses:
        raise InputError("`calibrate` takes one model. Remove `analyses`.")
    if config.mode == "each":
        raise InputError("`calibrate` takes a joint fit. Remove `mode: each`.")
