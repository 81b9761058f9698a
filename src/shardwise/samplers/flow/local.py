"""Hamiltonian steps. MALA is the case of a single leapfrog."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.numerics.gaussian import Gaussian
from shardwise.samplers.flow.state import State, Trace, choose, draw, split_keys

_DIVERGENT_ENERGY = 1000.0
_MAX_DENSE = 100


class _Point(NamedTuple):
    position: Any
    log_density: Any
    gradient: Any


class Tuning(NamedTuple):
    """The same for all chains."""

    root: Any
    """Of the inverse mass matrix."""
    leapfrogs: Any
    gain: Any
    """How fast step sizes adapt. Zero once the warm-up is over."""
    acceptance: Any


def steps(
    log_density: Callable[[jax.Array], jax.Array], state: State, tuning: Tuning
) -> tuple[State, Trace]:
    def at(x: jax.Array) -> _Point:
        values, pull_back = jax.vjp(log_density, x)
        return _Point(x, values, pull_back(jnp.ones_like(values))[0])

    def step(carry: Any, noise: Any) -> Any:
        here, step_size, accepted, first = carry
        momentum, (jitter, chance) = noise[0], noise[1].T
        # Varied sizes avoid resonances, and now and then fit a narrow place.
        size = (step_size * jnp.exp(0.2 - jitter**2))[:, None]

        def leapfrog(index: jax.Array, moving: Any) -> Any:
            # Pass 0 stands still. It gets a call's first gradient without a second copy of the
            # model to compile.
            here, there, p = moving
            length = jnp.where(index == 0, 0, size)
            p += length / 2 * jnp.nan_to_num(there.gradient, posinf=0, neginf=0) @ tuning.root
            there = at(there.position + length * p @ tuning.root.T)
            p += length / 2 * jnp.nan_to_num(there.gradient, posinf=0, neginf=0) @ tuning.root
            return choose(jnp.full(len(p), index == 0), there, here), there, p

        passes = jnp.where(first, 0, 1), tuning.leapfrogs + 1
        here, there, p = jax.lax.fori_loop(*passes, leapfrog, (here, here, momentum))
        log_ratio = there.log_density - here.log_density + jnp.sum(momentum**2 - p**2, axis=1) / 2
        inside = jnp.isfinite(there.log_density)  # leaving the support is a plain rejection
        probability = jnp.where(inside, jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0))), 0)
        take, diverging = chance < probability, inside & (log_ratio < -_DIVERGENT_ENERGY)
        here = choose(take, there, here)
        step_size *= jnp.exp(tuning.gain * (probability - tuning.acceptance))
        trace = Trace(here.position, here.log_density, diverging, here.gradient)
        return (here, step_size, accepted + take, False), trace

    key, *keys = split_keys(state.key, 3)
    noise = (
        draw(jax.random.normal, keys[0], state.position.shape[1]),
        draw(jax.random.uniform, keys[1], 2),
    )
    here = _Point(state.position, state.log_density, jnp.zeros_like(state.position))
    start = (here, state.step_size, state.accepted[:, 0], True)
    (here, step_size, accepted, _), trace = jax.lax.scan(step, start, noise)
    counts = state.accepted.at[:, 0].set(accepted), state.tried.at[:, 0].add(len(noise[0]))
    return State(here.position, here.log_density, key, step_size, *counts), trace


def fit_root(positions: np.ndarray, gradients: np.ndarray, root: np.ndarray) -> np.ndarray:
    """A better `root`, from runs of local steps with shape (run, step, d).

    The geometric mean of the positions' covariance and the gradients' inverse covariance is exact
    for a Gaussian however short the runs are, and takes no notice of the gaps between modes.
    """
    usable = np.isfinite(gradients).all(axis=(1, 2)) & (np.ptp(positions, axis=1) > 0).all(axis=1)
    if not usable.any():
        return root
    # In the old frame, where both matrices are well scaled.
    x, g = positions[usable] @ np.linalg.inv(root).T, gradients[usable] @ root
    x, g = (part - part.mean(axis=1, keepdims=True) for part in (x, g))
    sizes = np.array([np.sqrt(np.mean(part**2, axis=(1, 2))) for part in (x, g)])
    typical = np.median(sizes, axis=1, keepdims=True)
    if not typical.all():  # a flat density
        return root
    # A few runs in a funnel's neck or mouth must not set the shape for all.
    say = 1 / np.maximum((sizes / typical).max(axis=0), 1)[:, None, None]
    x, g = np.concatenate(say * x), np.concatenate(say * g)
    dimension = len(root)
    if dimension > _MAX_DENSE or len(x) < 5 * dimension:
        return root * np.clip(np.sqrt(x.std(axis=0) / np.maximum(g.std(axis=0), 1e-300)), 0.01, 10)
    spread = Gaussian.fit(x).root
    values, vectors = np.linalg.eigh(spread.T @ (g.T @ g / len(g)) @ spread)
    inner = spread @ vectors * np.maximum(values, 1e-12 * values.max()) ** -0.25
    axes, lengths, _ = np.linalg.svd(inner)
    return root @ (axes * np.clip(lengths, 0.01, 10)) @ axes.T
