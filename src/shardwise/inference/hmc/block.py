"""A block of Hamiltonian steps, as one job for a pool. All its random numbers are given to it.

The first few turns of a block are visits: the chains go to given points, and are evaluated there.
One of those starts every block. A block of visits alone gives values and gradients anywhere, so a
sampler needs no second program.
"""

from typing import Any

import jax

from shardwise.core.density import Density
from shardwise.core.pool import Sums, unit_slopes
from shardwise.inference.hmc import loops
from shardwise.numerics.statistics import pack
from shardwise.types import Values

FAR_BEYOND = 0.3
"""The excess over a boundary past which a noisy likelihood can rise above any penalty."""
_KNEE = 0.2
"""The excess from which the penalty gets no steeper."""
_DIVERGENT_ENERGY = 1000.0


def penalty(excess: Any, stiffness: Any) -> Any:
    """A parabola that goes on straight. One that steepened for ever would make steps diverge."""
    beyond = excess.clip(min=0)
    curved = beyond.clip(max=_KNEE)
    return stiffness * curved * (2 * beyond - curved)


def steps(sums: Sums, given: Values) -> loops.Joined:
    """`given` is as `Target` makes it. The result has a record of each turn."""
    noise, xp = given["noise"], given["noise"].__array_namespace__()

    def stretched(rows: Any) -> Any:
        def add(at: Any, total: Any) -> Any:
            directions = given["directions"][at]
            return total + (rows @ directions.T * (given["stretch"][at] - 1)) @ directions

        is_one = len(given["directions"]) == 1
        return add(0, rows) if is_one else loops.repeat(given["direction_sets"], add, rows)

    def turn(at: Any, state: Any) -> tuple[Any, loops.Joined]:
        (position, gradient, force, height, excess), step_size, typical = state
        is_visit, first = at < given["visits"], noise[at]
        wanted = xp.minimum(given["length"] / typical, given["most_leapfrogs"])
        wanted = xp.minimum(xp.ceil(wanted * given["jitter"][at]), given["most_leapfrogs"])
        leapfrogs = xp.where(is_visit, given["visit_gradients"], wanted).astype(int)
        size = (step_size * given["sizes"][at])[:, None]

        def leapfrog(done: Any, moving: Any) -> Any:
            x, momentum = moving[:2]
            x = xp.where(is_visit, x, x + size * stretched(momentum) * given["scale"])
            gradient = _gradients(sums, given, x)
            gradient = xp.where(xp.isfinite(gradient), gradient, 0.0)
            force = stretched(gradient * given["scale"])
            kick = xp.where(done + 1 < leapfrogs, 1.0, 0.5) * size * force
            return x, momentum + kick, gradient, force

        start = xp.where(is_visit, first, position), first + size / 2 * force, gradient, force
        x, momentum, *slopes = loops.repeat(leapfrogs, leapfrog, start)
        values = _values(sums, given, x)
        found, beyond = values["log_density"], values.get("excess", excess)
        if "stiffness" in given:
            # No step leads from near a boundary to far beyond it. That changes nothing within it.
            leaves = given["is_shared"] & (excess <= FAR_BEYOND) & (beyond > FAR_BEYOND)
            found = xp.where(leaves, -xp.inf, found)

        before, after = ((one * one).sum(axis=1) / 2 for one in (first, momentum))
        log_ratio = found - height - (after - before)
        log_ratio = xp.where(xp.isnan(log_ratio), -xp.inf, log_ratio)
        inside = xp.isfinite(found)  # leaving the support is a plain rejection
        chance = xp.where(inside, xp.exp(xp.minimum(log_ratio, 0)), 0)
        diverging = (inside | ~(after - before < _DIVERGENT_ENERGY)) & (
            log_ratio < -_DIVERGENT_ENERGY
        )
        taken = is_visit | (given["uniform"][at] < chance)

        surplus = chance - given["acceptance"]
        mean = xp.maximum((surplus - given["divergence_cost"] * diverging).mean(), -1)
        gain = xp.where(is_visit, 0, given["gain"])
        step_size = step_size * xp.exp(gain * xp.where(given["is_shared"], mean, surplus))
        here = (
            *(xp.where(taken[:, None], *two) for two in zip((x, *slopes), state[0], strict=False)),
            xp.where(taken, values["log_density"], height),
            xp.where(taken, beyond, excess),
        )
        row = {
            "position": here[0],
            "gradient": here[1],
            "energy": xp.where(taken, after, before) - here[3],
            "taken": taken,
            "chance": chance,
            "diverging": diverging,
            "step_size": step_size,
            "leapfrogs": xp.full_like(chance, leapfrogs),
        }
        return (here, step_size, typical * xp.exp(gain * mean)), loops.Joined.of(
            row | pack("offered", values)
        )

    blank, zeros = xp.zeros_like(noise[0]), xp.zeros_like(given["step_size"])
    state = (blank, blank, blank, zeros, zeros), given["step_size"], given["typical_step"]
    return loops.collect(given["turns"], len(noise), turn, state)


def _values(sums: Sums, given: Values, points: Any) -> Values:
    xp, (log_prior, total) = points.__array_namespace__(), sums.totals(points)
    values = sums.density.log_likelihood(total)
    height = log_prior + values["log_likelihood"]
    if "stiffness" in given:
        height = height - penalty(values["excess"], given["stiffness"])
    elif "excess" in values:
        height = xp.where(values.pop("excess") > 0, -xp.inf, height)
    is_possible = (height < xp.inf) & ((points >= given["low"]) & (points <= given["high"])).all(1)
    values["log_likelihood"] = values["log_likelihood"] + xp.zeros_like(height)
    return values | {"log_prior": log_prior, "log_density": xp.where(is_possible, height, -xp.inf)}


def _gradients(sums: Sums, given: Values, points: Any) -> Any:
    if sums.density.is_sum:
        slopes = unit_slopes(sums.density, points)
    else:
        slopes = _slopes(sums.totals(points)[1], sums.density, given.get("stiffness"))
    if "is_single" not in given:
        return sums.gradients(points, slopes)
    return loops.choose(
        given["is_single"],
        lambda: sums.gradients(points, slopes, single=True),
        lambda: sums.gradients(points, slopes),
    )


@jax.jit
@jax.grad
def _slopes(total: Values, density: Density, stiffness: Any) -> Any:
    values = density.log_likelihood(total)
    if stiffness is None:
        return values["log_likelihood"].sum()
    return (values["log_likelihood"] - penalty(values["excess"], stiffness)).sum()
