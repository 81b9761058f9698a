"""The GW population model as the engine sees it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from shardwise import runtime, storage
from shardwise.core import weights
from shardwise.core.balance import balance
from shardwise.gw.totals import totals
from shardwise.models.base import Problem
from shardwise.plan import Functions
from shardwise.settings import Config, GravitationalWaves, Prior
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from shardwise.gw.catalogue import Catalogue
    from shardwise.gw.density import GWDensity

# Imports inside methods keep JAX and the file readers out of the jobs that do not need them.


class GWProblem(Problem):
    @classmethod
    def survey(cls, config: Config, functions: Functions) -> Json:
        from shardwise.gw.survey import survey

        return survey(config)

    @property
    def settings(self) -> GravitationalWaves:
        assert self.plan.config.gw is not None
        return self.plan.config.gw

    def split(self) -> None:
        from shardwise.core.montecarlo import count_blocks
        from shardwise.gw.survey import read_catalogue

        plan = self.plan
        catalogue = read_catalogue(self.settings, self._volume)
        rng = plan.rng("shard")
        names = np.array(list(catalogue.events))
        sizes = np.array([len(event["prior"]) for event in catalogue.events.values()])
        assigned = balance(rng, sizes, plan.shards)
        order = rng.permutation(len(catalogue.injections["prior"]))
        found = np.array_split(order, plan.shards)
        shape = {
            "most_events": np.bincount(assigned).max(),
            "blocks": max(
                count_blocks([*sizes[assigned == shard], len(found[shard])])
                for shard in range(plan.shards)
            ),
        }
        for shard in range(plan.shards):
            arrays, meta = gather(catalogue, list(names[assigned == shard]), found[shard])
            storage.save(plan.shard_file(shard), arrays, meta | shape | runtime.usage())

    def density(self, *, exact: bool = False) -> "GWDensity":
        from shardwise.gw.density import GWDensity

        survey = self.plan.survey
        return GWDensity(
            self.settings,
            {name: Prior(**prior) for name, prior in survey["priors"].items()},
            self._volume,
            log_kept_fraction=survey["log_kept_fraction"],
            exact=exact,
        )

    def log_likelihood(self, summed: Arrays) -> Arrays:
        return totals(summed, np)

    def allowed(self, values: Arrays) -> np.ndarray:
        return ~(values["variance"] > self.settings.max_variance)

    def review(self, points: np.ndarray, log_weights: np.ndarray, values: Arrays) -> Json:
        cut = self.settings.max_variance
        near = weights.normalise(log_weights) @ (values["variance"] > 0.9 * cut)
        warning = (
            f"{near:.0%} of the posterior has a likelihood variance within 10% of the cut at "
            f"{cut:g}, so `gw.max_variance` shapes the result. More injections and event samples "
            "would lower the variance."
        )
        return {"reasons": [], "warnings": [warning] if near > 0.1 else []}

    @property
    def _volume(self) -> tuple[np.ndarray, np.ndarray]:
        redshifts, volume = np.array(self.plan.survey["volume"])
        return redshifts, volume


def gather(catalogue: "Catalogue", events: Sequence[str], found: np.ndarray) -> tuple[Arrays, Json]:
    """The named events and the chosen injections, with their share of the number generated."""
    injections = {name: values[found] for name, values in catalogue.injections.items()}
    sets = [*(catalogue.events[name] for name in events), injections]
    arrays = {name: np.concatenate([one[name] for one in sets]) for name in injections}
    arrays["sizes"] = np.array([len(one["prior"]) for one in sets])
    share = len(found) / len(catalogue.injections["prior"])
    return arrays, {"events": list(events), "generated": catalogue.generated * share}
