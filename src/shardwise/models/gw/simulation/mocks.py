"""The catalogues of a calibration, each from a population that the prior drew."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.io.config.gw import Simulation
from shardwise.models import loading
from shardwise.models.analysis import Analysis
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.reading.detection import FAR
from shardwise.models.mocks import Mock, Mocks
from shardwise.types import Json, Parameters

_OF_EVENT_FILES = ["events", "labels", "sampling_prior", "override_prior", "spin_prior"]
_OF_EVENT_FILES += ["max_samples", "include", "exclude", "event_table"]


class CatalogueMocks(Mocks):
    """For real events they are as many, and are detected by the real injections."""

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        model = GWModel(analysis)
        self._population, self._settings = model.likelihood.population, model.settings
        if not (given := self._settings.simulate):
            sizes = [event["size"] for event in model.facts["events"]]
            samples = int(np.clip(np.median(sizes), 10, Simulation().samples))
            given = Simulation().model_copy(update={"events": len(sizes), "samples": samples})
            fields = type(self._settings).model_fields
            changed: Json = {key: fields[key].default for key in _OF_EVENT_FILES}
            if self._settings.absolute_rate:  # each catalogue's time is drawn
                changed["analysis_time"] = None
            if self._settings.event_table:  # which applies the threshold to the injections too
                changed["far_threshold"] = self._settings.far_threshold or FAR
            self._settings = self._settings.model_copy(update=changed)
        if not self._settings.injections and given.injections_follow == "auto":
            given = given.model_copy(update={"injections_follow": "truth"})
        self._simulation, self._observe = given, jax.jit(self._observed)
        survey = "your injections" if self._settings.injections else "the simple survey"
        self.headline = (
            f"{given.events:,} events of {given.samples:,} samples each, detected by {survey}"
        )

    def draw(self, rng: np.random.Generator, folder: Path) -> Mock:
        seed = int(rng.integers(2**31))
        prior, points, _ = self._population.prior.explored(seed)
        truth = {name: np.array(one) for name, one in prior.from_normal(rng.choice(points)).items()}
        own = {"seed": seed, "draw_from": "analysis", "truth": _as_lists(truth)}
        if self._population.observed:
            elsewhere = prior.from_normal(rng.choice(points))
            with loading.users_code(self._population.source, "It must be possible to sample it."):
                (drawn, given), (_, other) = (
                    self._observe(one, seed) for one in (truth, elsewhere)
                )
            for name in (name for name in given if np.any(given[name] != other[name])):
                raise InputError(
                    f"{self._population.source}: what the site '{name}' observes depends on the "
                    "parameters, so it cannot be simulated. Give `obs` the measurement itself."
                )
            own["observed"] = _as_lists(drawn)
        simulated = {"simulate": self._simulation.model_copy(update=own)}
        changed = {"gw": self._settings.model_copy(update=simulated)}
        return Mock(self.analysis.config.model_copy(update=changed), truth)

    def _observed(self, truth: Parameters, seed: Any) -> tuple[Parameters, Parameters]:
        """New values of the observed sites, and those that they were given."""
        prior, names = self._population.prior, self._population.observed
        assert prior.sites is not None
        trace, drawn = prior.sites.given(truth | prior.scalars.fixed).trace, {}
        for name, key in zip(
            names, jax.random.split(jax.random.key(seed), len(names)), strict=True
        ):
            own, shape = trace[name]["fn"], jnp.shape(trace[name]["value"])
            batch = jnp.broadcast_shapes(own.batch_shape, shape[: len(shape) - own.event_dim])
            drawn[name] = own.expand(batch).sample(key)
        return drawn, {name: trace[name]["value"] for name in names}


def _as_lists(values: Parameters) -> Json:
    return {name: np.array(one, float).tolist() for name, one in values.items()}
