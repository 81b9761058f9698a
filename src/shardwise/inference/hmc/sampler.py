"""Start the chains, and run them a block at a time. Only after the warm-up are draws kept."""

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from shardwise.inference.diagnostics import Chains
from shardwise.inference.hmc import warmup
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import BLOCK, FAR_BEYOND, Settings, State
from shardwise.inference.hmc.steps import Points, Target, finite, hamiltonian, jump
from shardwise.types import Arrays
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.progress import Progress

_ACCEPTANCE, _MALA_ACCEPTANCE = 0.8, 0.57
_DIVERGENCE = 50.0
"""How many rejections one counts as, so that the step size leaves well under 1% of them."""
_JITTER = 0.35  # of a trajectory's length
_FIRST_LEAPFROGS = 4  # the limit doubles with each block


@dataclass(frozen=True)
class Run:
    state: State
    kept: list[Chains] = field(default_factory=list)


def start(target: Target, points: np.ndarray, metric: Metric | None = None) -> State:
    """One point for each chain, where the density is finite."""
    here = Points(points, target.values(points), finite(target.gradients(points)))
    if metric is None:
        spread = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
        steepness = np.median(np.abs(here.gradient), axis=0)
        metric = Metric.diagonal(spread / np.sqrt(1 + spread * steepness))
    return State(here, metric, np.full(len(points), 0.5 / points.shape[1] ** 0.25), points)


def run(
    target: Target,
    settings: Settings,
    state: State,
    draws: int,
    checkpoint: Checkpoint,
    progress: Progress,
    thin: int = 1,
) -> tuple[State, Chains]:
    """Go on until each chain has made `draws` steps after the warm-up. Keeps every `thin`-th."""
    so_far, total = Run(state), settings.warmup + draws
    if saved := checkpoint.load(Run):
        so_far = saved
        progress.say(f"resuming at iteration {min(_done(settings, saved.state), total)}")
    divergences = np.zeros(len(state.step_size), dtype=int)
    divergences += sum(one.diverging.sum(axis=1) for one in so_far.kept)
    while (done := _done(settings, so_far.state)) < total:
        progress.update(np.full(len(divergences), done), divergences, settings.warmup, total)
        state, made = advance(target, settings, so_far.state)
        if done >= settings.warmup:
            steps = np.arange(done, min(done + BLOCK, total))
            made = made.at(steps[(steps - settings.warmup) % thin == 0] - done)
            so_far.kept.append(made)
            divergences = divergences + made.diverging.sum(axis=1)
        so_far = Run(state, so_far.kept)
        if checkpoint.is_due():
            checkpoint.save(so_far)
    progress.update(np.full(len(divergences), total), divergences, settings.warmup, total)
    return so_far.state, Chains.joined(so_far.kept)


def advance(target: Target, settings: Settings, state: State) -> tuple[State, Chains]:
    """One block. Once there are jumps, every other block is of those."""
    target = target.with_wall(state.stiffness) if target.with_wall else target
    rng, own = np.random.default_rng([settings.seed, state.block]), target
    if state.is_quick and target.quick_gradients:
        own = replace(target, gradients=target.quick_gradients)
    log_weights = np.zeros(0)
    if state.jumps and state.block % 2:
        steps, log_weights, taken, by_flow = jump(rng, own, state.here, state.jumps, BLOCK)
        counts = [[0, np.sum(one & by_flow), np.sum(one & ~by_flow)] for one in (taken, True)]
        state = replace(
            state,
            here=replace(steps[-1], gradient=finite(own.gradients(steps[-1].position))),
            counts=state.counts + counts,
            evaluations=state.evaluations + len(taken) + len(state.step_size),
        )
        diverging = np.zeros((len(state.step_size), BLOCK), dtype=bool)
    else:
        state, steps, diverging = _local_steps(rng, own, settings, state)
    path = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *steps)
    state = replace(state, block=state.block + 1)
    if state.block <= settings.blocks:
        state = warmup.adapt(rng, target, settings, state, path)
    return state, Chains(path.position, diverging, path.values, log_weights)


def _local_steps(
    rng: np.random.Generator, target: Target, settings: Settings, state: State
) -> tuple[State, list[Points], np.ndarray]:
    most = min(settings.most_leapfrogs, _FIRST_LEAPFROGS * 2 ** min(state.block, 20))
    wanted = settings.acceptance or (_MALA_ACCEPTANCE if most == 1 else _ACCEPTANCE)
    is_shared = state.block >= warmup.end_of(warmup.GATHERED, settings) and not settings.apart
    gain = 0.0 if state.block >= settings.blocks else 1.0 if state.block < 3 else 0.3
    here, step_size, evaluations, accepted = state.here, state.step_size, 0, 0.0
    steps, diverged = [], []
    for _ in range(BLOCK):
        leapfrogs = min(state.length / np.median(step_size), most) * rng.uniform(
            1 - _JITTER, 1 + _JITTER
        )
        leapfrogs = min(math.ceil(leapfrogs), most)
        own = _fenced(target, here) if is_shared and target.with_wall else target
        here, chance, diverging = hamiltonian(rng, own, here, state.metric, step_size, leapfrogs)
        surplus = chance - wanted
        if is_shared:
            surplus = max(np.mean(surplus - _DIVERGENCE * diverging * (not state.jumps)), -1)
        step_size = step_size * np.exp(gain * surplus)
        evaluations, accepted = evaluations + (leapfrogs + 1) * len(chance), accepted + chance.sum()
        steps.append(here)
        diverged.append(diverging)
    state = replace(
        state,
        here=here,
        step_size=step_size,
        counts=state.counts + np.outer([accepted, BLOCK * len(step_size)], [1, 0, 0]),
        evaluations=state.evaluations + evaluations,
    )
    return state, steps, np.transpose(diverged)


def _fenced(target: Target, here: Points) -> Target:
    """No step leads from near a cut to far beyond it. That changes nothing within the cut."""
    is_near = here.values["excess"] <= FAR_BEYOND

    def values(points: np.ndarray) -> Arrays:
        found = target.values(points)
        leaves = is_near & (found["excess"] > FAR_BEYOND)
        return found | {"log_density": np.where(leaves, -np.inf, found["log_density"])}

    return replace(target, values=values)


def _done(settings: Settings, state: State) -> int:
    """Steps so far, counting the warm-up as exactly its stated length."""
    warm = min(state.block, settings.blocks) * settings.warmup // settings.blocks
    return warm + max(state.block - settings.blocks, 0) * BLOCK
