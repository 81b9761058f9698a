"""What the warm-up changes between blocks. Each part ends at a fixed share of it."""

from dataclasses import replace

import jax
import numpy as np

from shardwise.inference.flows.flow import Flow, frame_for
from shardwise.inference.hmc import exploration
from shardwise.inference.hmc.block import FAR_BEYOND
from shardwise.inference.hmc.jumps import Jumps
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import Settings, State
from shardwise.inference.hmc.target import SOFTEST, Points, Target
from shardwise.numerics.mixture import fit_mixture
from shardwise.program.devices import Devices

EXPLORING, GATHERED, FITTING_METRIC = 0.3, 0.4, 0.8
"""From `GATHERED` on, stuck chains are gone, all share one step size, and jumps may begin."""
_FITS, _FITS_WITHOUT_FLOW = 8, 2
_MIXTURE_POINTS, _COMPONENTS = 2500, 16
_MOST_NUMBERS = 30_000_000  # of the positions that a metric is fitted to
_LARGEST_STEP, _REACH = 2.0, 3.0
_INSIDE = 0.5  # the share of the steps that a penalty should keep within its boundary
_GRADIENT_ERROR = 0.03  # of a gradient in the metric's units, where its own size is 1


def end_of(share: float, settings: Settings) -> int:
    return max(round(share * settings.blocks), 1)


def adapt(
    rng: np.random.Generator, target: Target, settings: Settings, state: State, path: Points
) -> State:
    """After a block, in which the chains took `path`. Jumps leave no gradients in that."""
    gathered, last_restart = end_of(GATHERED, settings), int(EXPLORING * settings.blocks) // 2 * 2
    is_exploring = settings.explores and 2 < state.block <= last_restart
    steady = np.arange(len(path.position)) % (1 + is_exploring) == 0
    if path.gradient is not None and state.block <= end_of(FITTING_METRIC, settings):
        own = jax.tree.map(lambda leaf: leaf[steady], replace(path, values={}))
        state = _with_precision(target, _with_metric(settings, state, own), path)
        state = _with_stiffness(target, state, path)
    typical = np.median(state.here.log_density[steady])
    sound = exploration.are_sound(state.here.log_density, path.position, typical)
    if is_exploring and state.block % 2 == 0:
        state = _restarted(rng, target, state, steady, sound, state.block == last_restart)
    if state.block == gathered and sound.any() and not settings.apart:
        own = np.where(sound, np.arange(len(sound)), rng.choice(np.flatnonzero(sound), len(sound)))
        here, path = jax.tree.map(lambda leaf: leaf[own], (state.here, path))
        state = replace(state, here=here, step_size=0 * own + np.median(state.step_size[own]))
    if target.stiffness and state.block >= gathered:
        state = _brought_back(rng, state, path)
    if settings.jumps and state.block >= gathered:
        state = _with_jumps(rng, settings, state, path.position, gathered)
    return replace(state, recent=[], visited=[]) if state.block == settings.blocks else state


def _with_metric(settings: Settings, state: State, path: Points) -> State:
    kept = min(state.block // 3 + 1, max(_MOST_NUMBERS // path.position.size, 1))
    state = replace(state, recent=[*state.recent, path][-kept:])
    runs = jax.tree.map(lambda *leaves: np.concatenate(leaves), *state.recent)
    moved = (np.ptp(runs.position, axis=1) > 0).all(axis=1)
    if not moved.any():
        return state
    # Each run is centred on its own, so that the gaps between modes do not count.
    x, g = (
        one - one.mean(1, keepdims=True) for one in (runs.position[moved], runs.gradient[moved])
    )
    old = state.metric
    sizes = np.sqrt([np.mean(one**2, axis=(1, 2)) for one in (old.whiten(x), old.pull(g))]) + 1e-300
    # A few runs in a funnel's neck or mouth must not set the shape for all.
    say = 1 / np.maximum((sizes / np.median(sizes, axis=1, keepdims=True)).max(axis=0), 1)
    x, g = (np.concatenate(say[:, None, None] * one) for one in (x, g))
    new = old.refitted(x, g)
    before, after = (np.linalg.norm(metric.pull(g)) + 1e-300 for metric in (old, new))
    # A quarter of a period along the widest axis or direction. Where the chains have yet to cross
    # it, their spread says more than each one's own, unless they lie in separate modes.
    together = np.concatenate(runs.position[moved])
    reach = 1 if settings.apart or settings.jumps else _REACH
    widest = min(reach * _widest(new, x), _widest(new, together - together.mean(axis=0)))
    step_size = np.minimum(state.step_size * before / after, _LARGEST_STEP)
    return replace(state, metric=new, step_size=step_size, length=np.pi / 2 * widest)


def _widest(metric: Metric, offsets: np.ndarray) -> float:
    white = metric.whiten(offsets)
    return float(
        np.sqrt(np.mean(np.hstack([white, white @ metric.directions]) ** 2, 0).max(initial=1))
    )


def _with_precision(target: Target, state: State, path: Points) -> State:
    if target.is_single is None:
        return state
    other = replace(target, is_single=not target.is_single).gradients(path.position[:, -1])
    errors = np.abs(state.metric.pull(other - path.gradient[:, -1])).max(axis=1)
    return replace(state, is_single=bool(np.median(errors) < _GRADIENT_ERROR))


def _with_stiffness(target: Target, state: State, path: Points) -> State:
    """A softer penalty wastes draws beyond the boundary, and a stiffer one needs shorter steps."""
    if target.stiffness is None:
        return state
    change = 2 ** np.clip(5 * (_INSIDE - np.mean(path.values["excess"] <= 0)), -1, 1)
    return replace(state, stiffness=float(max(state.stiffness * change, SOFTEST)))


def _brought_back(rng: np.random.Generator, state: State, path: Points) -> State:
    """A chain that spent the whole block far beyond a boundary takes the place of another."""
    nearest = path.values["excess"].min(axis=1)
    is_trapped, inside = nearest > FAR_BEYOND, np.flatnonzero(nearest <= 0)
    if not (is_trapped.any() and inside.size):
        return state
    own = np.where(is_trapped, rng.choice(inside, len(nearest)), np.arange(len(nearest)))
    return replace(state, here=jax.tree.map(lambda leaf: leaf[own], state.here))


def _restarted(
    rng: np.random.Generator,
    target: Target,
    state: State,
    steady: np.ndarray,
    sound: np.ndarray,
    is_last: bool,
) -> State:
    position, count = state.here.position.copy(), int(np.sum(~steady))
    visited = [*state.visited, position[sound & ~steady]]
    known = np.concatenate([*visited, position[steady]])
    if is_last:
        position[~steady] = exploration.most_apart(known, position[steady], state.metric, count)
    else:
        position[~steady] = exploration.restarts(rng, state.starts, known, state.metric, count)
    there = Points(position, target.values(position))
    return replace(
        state,
        here=state.here.where(np.isfinite(there.log_density), there),
        step_size=np.where(steady, state.step_size, np.median(state.step_size[steady])),
        visited=[] if is_last else visited,
    )


def _with_jumps(
    rng: np.random.Generator, settings: Settings, state: State, runs: np.ndarray, first: int
) -> State:
    kept = max(2, 2 * (state.block - first + 1) // 3)
    state = replace(state, visited=[*state.visited, np.concatenate(runs)][-kept:])
    fits = np.unique(np.linspace(first, settings.blocks, _FITS).astype(int)).tolist()
    if state.block not in fits:
        return state
    points = np.concatenate(state.visited)
    some = rng.permutation(points)[:_MIXTURE_POINTS]
    # Tails as heavy as can be without costing much acceptance.
    freedom = max(8, points.shape[1])
    mixture = fit_mixture(rng, some, np.ones(len(some)), _COMPONENTS).with_tails(freedom)
    left, flow = len(fits) - fits.index(state.block), state.jumps and state.jumps.flow
    if left > max(len(fits) - _FITS_WITHOUT_FLOW, 1):
        return replace(state, jumps=Jumps(mixture), counts=0 * state.counts)
    scores = (np.array([state.acceptance["flow"], state.acceptance["mixture"]]) + 1e-3) ** 3
    share = float(np.clip(scores[0] / scores.sum(), 0.15, 0.85)) if flow else 0.5
    rate = left / (_FITS - _FITS_WITHOUT_FLOW) if flow else 1.0
    flow = flow or Flow.untrained(frame_for(some), freedom)
    flow = flow.trained(rng, points, None, rate, settings.devices or Devices.local(1))
    return replace(state, jumps=Jumps(mixture, flow, share), counts=0 * state.counts)
