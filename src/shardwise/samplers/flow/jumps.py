"""Global steps: independent proposals from a flow and a Student t mixture, Metropolis-corrected.

The mixture covers separate modes, which a flow can only join by bridges. The flow too is fed
Student t noise, so that it reaches past the tails that it was trained on.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture
from shardwise.samplers.flow.state import STEPS, State, Trace, choose, draw, split_keys


class Proposal(NamedTuple):
    """Row 0 of the tables is the flow's frame, and the others are the mixture's components."""

    weights: Any
    """The flow's."""
    log_shares: Any
    means: Any
    roots: Any
    inverse_roots: Any
    log_determinants: Any


def tables(
    frame: Gaussian, mixture: Mixture, flow_share: float, room: int
) -> tuple[np.ndarray, ...]:
    """The fields of a `Proposal` after its weights, always with `room` components."""
    parts = [frame, *mixture.parts]
    shares = np.append(flow_share, (1 - flow_share) * mixture.shares)
    parts += [frame] * (room + 1 - len(parts))
    with np.errstate(divide="ignore"):
        log_shares = np.log(np.pad(shares, (0, len(parts) - len(shares))))
    fields = ("mean", "root", "inverse_root", "log_determinant")
    return log_shares, *(np.array([getattr(part, name) for part in parts]) for name in fields)


def steps(
    log_density: Callable[[jax.Array], jax.Array], flow: Any, state: State, proposal: Proposal
) -> tuple[State, Trace]:
    """`flow` is the FlowJAX distribution with `proposal.weights`, which works in float32."""
    lanes, dimension = state.position.shape
    freedom = _freedom(dimension)
    key, *keys = split_keys(state.key, 3)
    normal = draw(jax.random.normal, keys[0], dimension).reshape(-1, dimension)
    uniform = draw(jax.random.uniform, keys[1], 2 + freedom // 2).reshape(len(normal), -1)
    source = jnp.sum(
        jnp.cumsum(jnp.exp(proposal.log_shares)) < uniform[:, :1] * (1 - 1e-12), axis=1
    )
    chi_square = -2 * jnp.sum(jnp.log(1 - uniform[:, 2:]), axis=1, keepdims=True)
    student = normal * jnp.sqrt(freedom / chi_square)
    with jax.enable_x64(False):
        from_flow = jax.vmap(flow.bijection.transform)(student.astype(jnp.float32))
    white = jnp.where(source[:, None] == 0, from_flow, student)
    points = proposal.means[source] + jnp.einsum("nij,nj->ni", proposal.roots[source], white)

    log_proposal = _log_proposal(flow, proposal, jnp.concatenate([state.position, points]))
    points = points.reshape(STEPS, lanes, dimension)
    values = jax.lax.map(log_density, points)
    log_weights = values - log_proposal[lanes:].reshape(STEPS, lanes)
    log_weights = jnp.where(log_weights < jnp.inf, log_weights, -jnp.inf)

    def step(here: Any, offered: Any) -> Any:
        there, chance = offered
        take = jnp.log(chance) < there[2] - here[2]
        here = choose(take, there, here)
        return here, (*here[:2], take)

    here = (state.position, state.log_density, state.log_density - log_proposal[:lanes])
    offers = (points, values, log_weights), uniform[:, 1].reshape(STEPS, lanes)
    here, (positions, densities, taken) = jax.lax.scan(step, here, offers)
    kinds = jax.nn.one_hot(1 + (source > 0).reshape(STEPS, lanes), 3, dtype=state.tried.dtype)
    counts = (
        state.accepted + jnp.sum(kinds * taken[..., None], axis=0),
        state.tried + kinds.sum(axis=0),
    )
    trace = Trace(positions, densities, jnp.zeros_like(taken), log_weights)
    return State(here[0], here[1], key, state.step_size, *counts), trace


def _log_proposal(flow: Any, proposal: Proposal, points: jax.Array) -> jax.Array:
    dimension = points.shape[1]
    white = jnp.einsum("kij,knj->kni", proposal.inverse_roots, points - proposal.means[:, None])
    inputs = jnp.clip(white[0], -1e15, 1e15).astype(jnp.float32)
    with jax.enable_x64(False):
        latent, log_stretch = jax.vmap(flow.bijection.inverse_and_log_det)(inputs)
    freedom = _freedom(dimension)
    power = (freedom + dimension) / 2
    constant = (
        math.lgamma(power) - math.lgamma(freedom / 2) - dimension / 2 * np.log(freedom * np.pi)
    )
    terms = constant - power * jnp.log1p(jnp.sum(white.at[0].set(latent) ** 2, axis=2) / freedom)
    terms = (
        terms.at[0].add(log_stretch) + (proposal.log_shares - proposal.log_determinants)[:, None]
    )
    # Far outside its training points the network can overflow, where its density is nil.
    return logsumexp(jnp.where(jnp.isfinite(terms), terms, -jnp.inf), axis=0)


def _freedom(dimension: int) -> int:
    """Tails as heavy as can be without costing much acceptance."""
    return 2 * max(4, (dimension + 1) // 2)
