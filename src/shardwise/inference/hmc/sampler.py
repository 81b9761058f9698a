"""Start the chains, and run them a block at a time. Only after the warm-up are draws kept."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np

from shardwise.inference.diagnostics import Chains
from shardwise.inference.hmc import warmup
from shardwise.inference.hmc.jumps import jump
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import Settings, State
from shardwise.inference.hmc.target import BLOCK, Target, Tuning
from shardwise.inference.watching import Checkpoint, Progress

_ACCEPTANCE, _MALA_ACCEPTANCE = 0.8, 0.57
_DIVERGENCE = 50.0
"""How many rejections one counts as, so that the step size leaves well under 1% of them."""
_FIRST_LEAPFROGS = 4  # the limit doubles with each block


@dataclass(frozen=True)
class Run:
    state: State
    kept: list[Chains] = field(default_factory=list)


def start(target: Target, points: np.ndarray, metric: Metric | None = None) -> State:
    """One point for each chain, where the density is finite."""
    here = target.visit(points)
    if metric is None:
        spread = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
        steepness = np.median(np.abs(here.gradient), axis=0)
        metric = Metric.diagonal(spread / np.sqrt(1 + spread * steepness))
    step_size = np.full(len(points), 0.5 / points.shape[1] ** 0.25)
    return State(replace(here, gradient=None), metric, step_size, points)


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
        target.resume(saved.state.block)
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
            target.save(state.block, is_last=False)
            checkpoint.save(so_far)
    target.save(so_far.state.block, is_last=True)
    progress.update(np.full(len(divergences), total), divergences, settings.warmup, total)
    return so_far.state, Chains.joined(so_far.kept)


def advance(target: Target, settings: Settings, state: State) -> tuple[State, Chains]:
    """One block. Once there are jumps, every other block is of those."""
    target = target.adapted(state.block, state.stiffness, state.is_single)
    rng, log_weights = np.random.default_rng([settings.seed, state.block]), np.zeros(0)
    if state.jumps and state.block % 2:
        path, log_weights, taken, by_flow = jump(rng, target, state.here, state.jumps, BLOCK)
        counts = [[0, np.sum(one & by_flow), np.sum(one & ~by_flow)] for one in (taken, True)]
        evaluations = state.evaluations + len(taken)
        state = replace(state, counts=state.counts + counts, evaluations=evaluations)
        diverging = np.zeros(path.log_density.shape, dtype=bool)
        # With a momentum such as the next Hamiltonian step would draw.
        energy = rng.chisquare(path.position.shape[2], diverging.shape) / 2 - path.log_density
    else:
        path, found = target.steps(rng, state.here.position, _tuning(settings, state))
        diverging, energy, chances = found["diverging"] > 0, found["energy"], found["chance"]
        state = replace(
            state,
            step_size=found["step_size"][:, -1],
            counts=state.counts + np.outer([chances.sum(), chances.size], [1, 0, 0]),
            evaluations=state.evaluations + int(np.sum(found["leapfrogs"] + 1)) + 2 * len(chances),
        )
    here = jax.tree.map(lambda leaf: leaf[:, -1], replace(path, gradient=None))
    state = replace(state, here=here, block=state.block + 1)
    if state.block <= settings.blocks:
        state = warmup.adapt(rng, target, settings, state, path)
    return state, Chains(path.position, diverging, path.values | {"energy": energy}, log_weights)


def _tuning(settings: Settings, state: State) -> Tuning:
    most = min(settings.most_leapfrogs, _FIRST_LEAPFROGS * 2 ** min(state.block, 20))
    return Tuning(
        state.metric,
        state.step_size,
        float(state.length),
        float(most),
        acceptance=settings.acceptance or (_MALA_ACCEPTANCE if most == 1 else _ACCEPTANCE),
        gain=0.0 if state.block >= settings.blocks else 1.0 if state.block < 3 else 0.3,
        is_shared=state.block >= warmup.end_of(warmup.GATHERED, settings) and not settings.apart,
        divergence_cost=0.0 if state.jumps else _DIVERGENCE,
    )


def _done(settings: Settings, state: State) -> int:
    """Steps so far, counting the warm-up as exactly its stated length."""
    warm = min(state.block, settings.blocks) * settings.warmup // settings.blocks
    return warm + max(state.block - settings.blocks, 0) * BLOCK
