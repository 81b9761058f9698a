"""The GW population model as the engine sees it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shardwise import runtime
from shardwise.core.draws import Draws
from shardwise.io.config import Config, GravitationalWaves
from shardwise.models.analysis import Functions
from shardwise.models.base import Inspector, Model
from shardwise.models.description import Description
from shardwise.models.gw.facts import Facts
from shardwise.models.outcome import Outcome
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood

# Imports inside methods keep JAX and the file readers out of the jobs that do not need them.


class GWModel(Model):
    likelihood: "CatalogueLikelihood"

    @classmethod
    def describe(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Description:
        from shardwise.models.gw.describe import describe

        return describe(config, stores)

    @property
    def settings(self) -> GravitationalWaves:
        assert self.analysis.config.gw is not None
        return self.analysis.config.gw

    @property
    def facts(self) -> Facts:
        return self.analysis.description.facts

    def split(self) -> None:
        from shardwise.models.gw.likelihood.sharding import split

        split(self.analysis, self.facts)

    def make_likelihood(self, *, exact: bool = False) -> "CatalogueLikelihood":
        from shardwise.models.gw import components
        from shardwise.models.gw.likelihood import population
        from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
        from shardwise.models.gw.prior.joint_prior import JointPrior
        from shardwise.models.gw.prior.priors import Priors

        settings, facts = self.settings, self.facts
        parts, scalars = components.chosen(settings), Priors.from_json(facts["prior"])
        if sites := population.sites_of(settings, parts, scalars.each):
            sites = replace(
                sites, centre=np.array(facts["centre"]), spread=np.array(facts["spread"])
            )
        prior, (z, volume) = JointPrior(scalars, sites, facts["log_kept_fraction"]), facts["volume"]
        whole = population.Population(
            settings,
            parts,
            prior,
            population.configured(settings, parts, prior, (np.array(z), np.array(volume))),
            facts["modelled"],
            facts["subpopulations"],
            facts["as_written"],
            facts["log_offset"],
        )
        dtype = np.dtype("float64" if exact else facts["precision"])
        is_corrected = facts["is_corrected"] and not exact  # `loglike` is the plain estimator
        return CatalogueLikelihood(whole, dtype, len(facts["events"]), facts["years"], is_corrected)

    def is_as_checked(self, *, thoroughly: bool = False) -> bool:
        if not (checked := self.facts["fingerprint"]):
            return True
        with runtime.double_precision():  # anew, as the code may read its file at each call
            return replace(self.likelihood.population).fingerprint().matches(checked)

    def question(self, draws: Draws) -> Arrays:
        from shardwise.models.gw.review.inspection import question

        return question(self.analysis, draws, self.likelihood)

    def inspector(self) -> Inspector:
        from shardwise.models.gw.review.inspection import ShardInspector

        inspect = ShardInspector(self.analysis, self.likelihood)
        return lambda index, shard, asked: inspect(index, shard["detections"], asked)

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        from shardwise.models.gw.review.review import review

        return review(self.analysis, self.likelihood, draws, columns, answers)

    @classmethod
    def other_data(cls, one: Json, other: Json) -> str:
        kinds = {"events": "events or their samples", "injections": "injections"}
        kinds |= {"sample counts": kinds["events"], "observed": "observed sites"}
        kinds |= {key: f"`gw.{key}` settings" for key in ("absolute_rate", "correct_bias")}
        differ = [what for key, what in kinds.items() if one.get(key) != other.get(key)]
        return f"their {differ[0]} differ, so the evidence is of other data" if differ else ""

    @classmethod
    def cancelling_fault(cls, summaries: list[Json]) -> str:
        from shardwise.models.gw.coverage.effect import cancels

        note = (
            "The parameters are not trusted, as the injections do not cover the population. The "
            "gap raises both evidences alike, and cancels in this factor."
        )
        return note if cancels(summaries) else ""

    @classmethod
    def evidence_error(cls, summaries: dict[str, Json]) -> Json:
        from shardwise.models.gw.review.comparison import evidence_error

        return evidence_error(summaries)
