"""When one analysis is a variant of another, and how the other's draws become its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from shardwise.models.gw.likelihood.totals import CUT_KEYS, Cuts
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.prior import priors
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.models.gw.prior.priors import Priors
from shardwise.models.gw.review.priors import log_density
from shardwise.models.outcome import listing
from shardwise.models.variants import Relation, Variant
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks
from shardwise.types import Arrays, Parameters

_MAY_DIFFER = {*CUT_KEYS, "prior_file", "events", "include", "exclude"}
_FEW_EVENTS = 0.2  # of the catalogue
_SLIVER = 1e-3
"""Of a prior at either end. Beyond the other's range, more than that may hold a mode of its own."""
_FARTHEST = 8.0  # on a normal axis, beyond which quantiles round to 1


@dataclass(frozen=True)
class CatalogueVariant(Variant):
    @cached_property
    def _scalars(self) -> list[Priors]:
        return [Priors.from_json(one.description.facts["prior"]) for one in (self.base, self.own)]

    @cached_property
    def _changed(self) -> list[str]:
        old, new = self._scalars
        return [name for name in new.free if new.each[name] != old.each.get(name)]

    def relation(self) -> Relation | None:
        (old, new), both = self._scalars, (self.base, self.own)
        theirs, ours = (GWModel(one).settings for one in both)
        before, after = ({e["path"] for e in one.description.facts["events"]} for one in both)
        if not (
            theirs.model_dump(exclude=_MAY_DIFFER) == ours.model_dump(exclude=_MAY_DIFFER)
            and self.base.description.parameters == self.own.description.parameters
            and old.fixed == new.fixed
            and set(old.free) <= set(new.free)
            and len(before ^ after) <= _FEW_EVENTS * len(before)
        ):
            return None
        changes = [f"the prior of {listing(self._changed)}"] if self._changed else []
        changes += ["the constraints"] if set(old.constraints) != set(new.constraints) else []
        changes += [f"`gw.{key}`" for key in CUT_KEYS if getattr(theirs, key) != getattr(ours, key)]
        changes += [f"{len(before ^ after)} event(s)"] if before != after else []
        is_wider = any(map(self._is_wider, self._changed))
        is_wider |= not set(old.constraints) <= set(new.constraints)
        return Relation(changes, is_wider, before == after) if changes else None

    def _is_wider(self, name: str) -> bool:
        old, new = self._scalars
        if name not in old.each or old.each[name].expressions or new.each[name].expressions:
            return True
        prior, (low, high) = new.each[name], old.bounds[name]
        ends = priors.quantile(prior, [*prior.terms], np.array([_SLIVER, 1 - _SLIVER]))
        return bool(ends[0] < low or ends[1] > high)

    @cached_property
    def _priors(self) -> list[JointPrior]:
        return [GWModel(one).likelihood.population.prior for one in (self.base, self.own)]

    @np.errstate(all="ignore")
    def carried(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        old, new = self._priors
        values = old.compiled.reports(points) | old.scalars.fixed
        own = [
            self._normal(name, values) if name in self._changed else points[:, old.axes.index(name)]
            for name in new.scalars.free
        ]
        if old.sites and new.sites:  # which keep their unconstrained values
            free = old.sites.centre + old.sites.spread * points[:, len(old.scalars.free) :]
            kept = free[:, np.isin(old.sites.axes, new.sites.axes)]
            own += list(np.transpose((kept - new.sites.centre) / new.sites.spread))
        gain = self._log_density(new, values) - self._log_density(old, values)
        return np.column_stack(own), np.where(np.isfinite(gain), gain, -np.inf)

    @np.errstate(all="ignore")
    def is_beyond(self, points: np.ndarray) -> np.ndarray:
        old, new = self._priors
        values = new.compiled.reports(points) | new.scalars.fixed
        return ~(self._log_density(old, values) > -np.inf)

    def excess(self, values: Arrays) -> np.ndarray:
        model = GWModel(self.own)
        return np.asarray(Cuts.of(model.settings, len(model.facts["events"])).excess(values))

    def _normal(self, name: str, values: Arrays) -> np.ndarray:
        """Where on its axis the variant has those values, by bisection."""
        scalars = self._priors[1].scalars
        x, terms = np.zeros(len(values[name])), scalars.terms(name, values)
        for step in _FARTHEST / 2.0 ** np.arange(1, 50):
            x += step * np.sign(values[name] - priors.quantile(scalars.each[name], terms, ndtr(x)))
        return x

    def _log_density(self, prior: JointPrior, values: Arrays) -> np.ndarray:
        """In the parameters themselves, but for the terms that the two priors share."""
        scalars, size = prior.scalars, len(values[next(iter(prior.shapes))])
        found = np.where(scalars.allow(values), np.full(size, -prior.log_kept_fraction), -np.inf)
        for name in self._changed:
            if name in scalars.each:
                one, terms, x = scalars.each[name], scalars.terms(name, values), values[name]
                low, high = one.ends(terms)
                found += np.where((x > low) & (x < high), log_density(one, terms, x), -np.inf)
            else:
                found += _of_site(prior, name, {n: values[n] for n in prior.shapes})
        return found


def _of_site(prior: JointPrior, name: str, values: Arrays) -> np.ndarray:
    def at(point: Parameters) -> Any:
        assert prior.sites is not None
        own = prior.sites.given(point | prior.scalars.fixed).trace[name]["fn"]
        return jnp.where(own.support(point[name]), own.log_prob(point[name]), -jnp.inf)

    return np.asarray(in_chunks(compiled.jit(jax.vmap(at)), values, 1024))
