"""Proposals fitted to weighted draws: a mixture, a Gaussian from the gradients, and a flow."""

from dataclasses import replace

import numpy as np

from shardwise.inference import tuning
from shardwise.inference.flows.flow import Flow
from shardwise.inference.importance.training import TrainingSet
from shardwise.inference.proposal import Component
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture
from shardwise.program.devices import Devices


def simple_fits(training: TrainingSet, mixture: Mixture) -> dict[str, Component]:
    dimension, with_gradient = training.points.shape[1], np.isfinite(training.gradients).all(axis=1)
    freedom = max(8, dimension) if training.tempered else max(50, 10 * dimension)
    fits: dict[str, Component] = {"mixture": mixture.with_tails(freedom)}
    known = with_gradient & ~training.held_out
    if known.sum() > 2 * dimension + 10:
        given = training.points[known], training.gradients[known], training.weights[known]
        fits["gradient fit"] = Mixture.of([Gaussian.fit_to_gradients(*given)], freedom)
    return fits


def flow(rng: np.random.Generator, training: TrainingSet, weights: np.ndarray | None) -> Flow:
    """`weights` are those of the last round's, which is trained further."""
    frame = Gaussian.fit(training.points, training.weights)
    found = Flow.untrained(frame, max(50, 10 * len(frame.mean)))
    found = found if weights is None else replace(found, weights=weights)
    chances = training.weights * ~training.held_out
    for rate in tuning.FLOW_RATES[weights is not None :]:
        found = found.trained(rng, training.points, chances / chances.sum(), rate, Devices.local(1))
    return found


def stack(training: TrainingSet, fits: dict[str, Component]) -> tuple[np.ndarray, float]:
    """The shares that best predict held-out draws, and that blend's KL divergence."""
    shares = np.full(len(fits), 1 / len(fits))
    if training.tempered:  # such weights are no judge of the fits, so the round tries them all
        return shares, 0.0
    test = training.held_out
    test_weights = training.weights[test] / training.weights[test].sum()
    log_densities = np.array([fit.log_density(training.points[test]) for fit in fits.values()])
    for _ in range(30):
        log_joint = np.log(shares + 1e-300)[:, None] + log_densities
        log_blend = weights.log_sum_exp(log_joint, axis=0)
        shares = np.exp(log_joint - log_blend) @ test_weights
    return shares, float(test_weights @ (training.log_posterior[test] - log_blend))
