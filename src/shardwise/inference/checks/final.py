"""The reasons for distrust that no further round would lift. They are sought once, at the end."""

from dataclasses import dataclass

import numpy as np

from shardwise.core.density import Density
from shardwise.core.draws import Draws
from shardwise.core.space import describe_point
from shardwise.inference import regions, verdict
from shardwise.inference.bounds import Evaluate
from shardwise.inference.checks import nans, neck, reach
from shardwise.inference.state import History, Merged, counted
from shardwise.numerics import weights
from shardwise.numerics.mixture import mixture_of


@dataclass(frozen=True)
class Finished:
    rng: np.random.Generator
    merged: Merged
    history: History
    found: verdict.Verdict
    draws: Draws
    criteria: verdict.Criteria
    density: Density
    evaluate: Evaluate

    def judged(self) -> tuple[list[str], list[str]]:
        """The reasons, and notes."""
        nan = self._nan()
        if len(self.draws.chosen) == 0:
            return [f"{nan} Correct the model there."] if nan else [], []
        # Chains that are all apart look like as many modes.
        reasons = [] if self.found.is_stuck else self._lone_modes() + self._lost_mode()
        reasons += self._neck() + self._rounding()
        given = self.rng, self.history, self.draws, self.evaluate
        if nan and nans.could_matter(*given, is_large=self.merged.envelope is None):
            advice = (
                "The posterior reaches such values. Correct the model, or, if they are "
                "impossible, exclude them in the prior."
            )
            return [*reasons, f"{nan} {advice}"], []
        harmless = f"{nan} The posterior is zero or negligible there, so nothing is lost."
        return reasons, [harmless] if nan and not self.found.objections else []

    def _nan(self) -> str:
        rounds = [one for one in counted(self.history) if one.found.broken.any()]
        if not rounds:
            return ""
        count, example = sum(one.found.broken.sum() for one in rounds), rounds[-1].found.nan
        example = example or "the sum over the shards is not finite"
        return (
            f"The likelihood was not a number at {count:,} draws, which got no weight: {example}."
        )

    def _lone_modes(self) -> list[str]:
        points, envelope = self.draws.posterior, self.merged.envelope
        if envelope is None:
            return []
        equal = np.full(len(points), 1 / len(points))
        lone = regions.lone_modes(self.history[-1].regions, points, equal)
        lone = lone or regions.unvisited_modes(points, envelope.pooled)
        if not lone:
            return []
        site = self.criteria.site(regions.parting_axis(points))
        return [
            f"The posterior has separate modes in {site}, and {lone} of them was found by one "
            "chain or by none, so others may have been missed. Raise `sampling.chains`, or remove "
            "the symmetry from the model (for example with an ordered parameter)."
        ]

    @np.errstate(over="ignore")
    def _lost_mode(self) -> list[str]:
        """The mass that the regions' own draws found where the chains never were.

        For importance sampling, `verdict` has already asked that of every round.
        """
        last, points = self.history[-1], self.draws.posterior
        if not last.query.chains or not any(one.regions for one in self.history):
            return []
        shape = mixture_of(self.rng, points, np.full(len(points), 1 / len(points)), 4000, 16)
        shape = shape.with_tails(max(8, points.shape[1]))
        lowest, log_lost, example = shape.log_density(points).min(), -np.inf, points[0]
        for one in self.history:
            drawn = one.query.points[: one.size]
            own = np.array([name.startswith("region") for name in one.query.shares])
            is_lost = own[one.query.component] & (shape.log_density(drawn) < lowest)
            log_weights = np.where(is_lost & last.bounds.contain(drawn), one.log_weights, -np.inf)
            if (log_mass := weights.log_mean(log_weights)[0]) > log_lost:
                log_lost, example = log_mass, drawn[log_weights.argmax()]
        is_held = shape.log_density(last.query.points[: last.size]) >= lowest
        log_held = weights.log_mean(np.where(is_held, last.log_weights, -np.inf))[0]
        if last.query.chains.settings.jumps:
            log_held = max(log_held, weights.log_mean(last.query.chains.diagnosis.log_weights)[0])
        lost = weights.normalise(np.array([log_lost, log_held]))[0]
        if lost <= verdict.MAX_LOST_MASS:
            return []
        axis = np.argmax(np.abs(example - points.mean(axis=0)) / (points.std(axis=0) + 1e-300))
        return [
            f"About {lost:.0%} of the posterior lies in a mode that the shards visited and the "
            f"chains did not, at other values of {self.criteria.site(int(axis))}. Use "
            "`refinement: {method: importance}`, or remove the symmetry from the model."
        ]

    def _neck(self) -> list[str]:
        points, log_target = self.draws.posterior, self.draws.log_target[self.draws.chosen]
        where = neck.find(points, log_target, faint=True)
        if where is None:
            return []
        share = None
        if self.density.is_sum and self.merged.envelope:
            share = neck.missing_share(self.rng, points, *where, self.evaluate)
        site = self.criteria.site(where[0])
        if share is not None:
            if share < reach.tail_error(self.criteria.target_ess):
                return []
            text = (
                f"About {share:.1%} of the posterior lies beyond where the draws of {site} end, in "
                "the neck of a funnel."
            )
        # Where the run has failed anyway, a faint sign is enough to name the likely cause.
        elif self.found.may_hide_funnel and (
            self.found.objections or neck.find(points, log_target, faint=False)
        ):
            text = (
                f"The density is still rising where the draws of {site} end, as in the neck of a "
                "funnel, so mass beyond may be missing."
            )
        else:
            return []
        form = "in the non-centred form: a standard normal times the scale."
        if follower := neck.follower(points, where[0], self.criteria.axes):
            return [f"{text} It sets the spread of '{follower}'. Write that site {form}"]
        return [f"{text} If it is the scale of other parameters, write those {form}"]

    def _rounding(self) -> list[str]:
        points, reasons = self.draws.posterior, {}
        for limit in self.history[-1].bounds.reached_by(points):
            name, point = self.criteria.axes[limit.axis], np.median(points, axis=0)
            point[limit.axis] = limit.value
            shown = describe_point({name: self.density.prior.constrain(point)[name]})
            reasons[name] = (
                f"Rounding error swamps the likelihood beyond {shown}, so the draws stop "
                f"there, although the posterior does not. Narrow the prior of '{name}', or "
                "use the distribution that the model tends to there, such as a Poisson for a "
                "negative binomial."
            )
        return list(reasons.values())
