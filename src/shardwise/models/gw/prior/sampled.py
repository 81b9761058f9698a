"""The parameters that a population samples with NumPyro, mapped to be nearly standard normal.

Those that `sites.run` cannot map exactly are shifted and scaled by the quantiles of their prior.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from shardwise.errors import InputError
from shardwise.models import sites
from shardwise.models.gw.dataset import Reading
from shardwise.models.sites import Run, Site
from shardwise.program.graph import DATA, POINT, Graph, Node
from shardwise.types import Parameters

type Model = Callable[[Parameters, Any], Any]
"""From the other parameters and a dataset."""


@dataclass(frozen=True)
class Sites:
    model: Model
    dataset: Reading
    shapes: sites.Shapes
    free: sites.Shapes
    derived: list[str]
    inexact: list[str]
    factors: list[str]
    """Those of `numpyro.factor`, which are part of the prior."""
    observed: list[str]
    """These are part of the likelihood."""
    improper: list[str]
    centre: Any = 0.0
    spread: Any = 1.0

    @classmethod
    def of(cls, model: Model, given: Collection[str], dataset: Reading, source: str) -> Self:
        """`given` are the parameters that have their prior elsewhere."""
        runs: list[Run] = []
        names: list[str] = []

        def program(x: jax.Array, data: dict[str, Any]) -> list[Any]:
            with handlers.substitute(substitute_fn=lambda site: _require_usable(site, source)):
                own = dict.fromkeys(given, x)
                run = _run(model, own, Reading(data), lambda _, shape: jnp.full(shape, x))
            found = [*run.values.items(), *_of_kind(run, "deterministic").items()]
            found += [(name, run.log_density(name)) for name in [*run.free, *_observed(run)]]
            runs.append(run)
            names[:] = [name for name, _ in found]
            return [jnp.asarray(one) for _, one in found]

        traced, run = jax.make_jaxpr(program)(np.float64(1), dict(dataset)), runs[0]
        Reading.check(run.result)
        inputs = [
            Node("input", one.shape, one.dtype, DATA if one.shape else POINT)
            for one in traced.in_avals
        ]
        outputs = zip(names, Graph().inline(traced, inputs), strict=True)
        of_data = [name for name, node in outputs if node.depends & DATA]
        jax.eval_shape(program, np.float64(1), {name: one[:1] for name, one in dataset.items()})
        of_data += [n for n, one in runs[-1].values.items() if one.shape != run.values[n].shape]
        derived, observed = _of_kind(run, "deterministic"), _observed(run)
        for name in (name for name in of_data if name not in derived):
            raise InputError(
                f"{source}: the site '{name}' depends on the samples. Keep the priors apart from "
                "the dataset, and put all that concerns a sample in the value that is returned."
            )
        factors = [name for name in observed if run.trace[name]["infer"].get("is_auxiliary")]
        return cls(
            model,
            dataset,
            shapes={name: [*one.shape] for name, one in run.values.items()},
            free={name: [*one.shape] for name, one in run.free.items()},
            derived=[name for name in derived if name not in of_data],
            inexact=[name for name in run.free if name not in run.standard],
            factors=factors,
            observed=[name for name in observed if name not in factors],
            improper=[name for name in run.free if sites.is_improper(run.trace[name]["fn"])],
        )

    @property
    def axes(self) -> list[str]:
        return sites.axes_of(self.free)

    def at(self, x: jax.Array, given: Parameters) -> Run:
        own = sites.unpacked(self.free, self.centre + self.spread * x)
        return _run(self.model, given, self.dataset, lambda site, _: own[site["name"]])

    def given(self, point: Parameters) -> Run:
        """At a value of every parameter."""
        return _run(self.model, point, self.dataset, lambda *_: None)

    def log_densities(self, run: Run) -> Parameters:
        """The terms of the prior at a point that `at` took, but for `log_stretch`."""
        return {name: run.log_density(name) for name in [*self.free, *self.factors]}

    @property
    def log_stretch(self) -> float:
        return float(np.sum(np.log(self.spread)))

    def draw(self, key: jax.Array, given: Parameters) -> tuple[jax.Array, Run]:
        """Unconstrained values from the sites' own distributions, whatever the factors."""
        keys = dict(zip(self.free, jax.random.split(key, len(self.free)), strict=True))

        def free_value(site: Site, shape: tuple[int, ...]) -> Any:
            if (name := site["name"]) in self.improper or name not in self.inexact:
                return jax.random.normal(keys[name], shape)
            return sites.drawn(site, keys[name])

        run = _run(self.model, given, self.dataset, free_value)
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, run.free.values())]), run

    def standardised(self, draws: np.ndarray) -> Self:
        low, middle, high = np.percentile(np.nan_to_num(draws).clip(-1e9, 1e9), [16, 50, 84], 0)
        moves = np.isin(self.axes, self.inexact)
        spread = np.where(moves, np.maximum((high - low) / 2, 1e-30), 1)
        return replace(self, centre=np.where(moves, middle, 0), spread=spread)


def with_values(model: Model, point: Parameters, dataset: Any) -> Any:
    """The model's result, where the sites that `point` names have their values from it."""
    with handlers.substitute(
        substitute_fn=lambda site: point.get(site["name"]) if sites.is_latent(site) else None
    ):
        return model(point, dataset)


def _run(model: Model, given: Parameters, dataset: Reading, free_value: sites.FreeValue) -> Run:
    return sites.run(
        lambda: with_values(model, given, dataset),
        lambda site, shape: free_value(site, shape) if site["value"] is None else None,
        standardise=True,
    )


def _require_usable(site: Site, source: str) -> None:
    name = site["name"]
    if site["type"] == "param":
        raise InputError(f"{source}: '{name}' is a `numpyro.param`. Sample it, or fix it.")
    if sites.is_latent(site) and site["value"] is None:
        raise InputError(f"{source}: the site '{name}' is discrete. Sum over its values.")


def _of_kind(run: Run, kind: str) -> Parameters:
    return {name: site["value"] for name, site in run.trace.items() if site["type"] == kind}


def _observed(run: Run) -> list[str]:
    return [name for name in _of_kind(run, "sample") if run.trace[name]["is_observed"]]
