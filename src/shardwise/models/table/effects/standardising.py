"""Fit each group's peak as a function of what its effects meet, by a ridge regression."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from shardwise.models.table.effects.peaks import Peak
from shardwise.types import Arrays

_RIDGE, _UNFINISHED = 1e-3, 1e-3
_WIDEST = 3.0
"""The most that log s differs from its mean, however far the parameters go."""
_WITHIN_REACH, _FAINT = 3.5, 1e-4
"""A jump with heavy tails finds a peak within so many standard deviations."""


@np.errstate(all="ignore")
def fitted(found: Iterable[tuple[Peak, np.ndarray]]) -> Arrays:
    """From peaks and features by (tile, ..., group, point), the `state` of `Sampled` but for z."""
    origin, products, correlations = None, 0.0, 0.0
    for peak, features in found:
        root = np.moveaxis(peak.root, (1, 2), (-2, -1))
        is_sound = np.isfinite(root).all(axis=(-2, -1)) & np.isfinite(peak.height)
        is_sound &= (np.diagonal(root, axis1=-2, axis2=-1) > 0).all(axis=-1)  # not of a spare tile
        is_sound &= np.isfinite(features).all(axis=1)
        inverse = np.linalg.inv(np.where(is_sound[..., None, None], root, np.eye(root.shape[-1])))
        scales = np.linalg.norm(inverse, axis=-2)
        own = [np.moveaxis(one, 1, -1) for one in (features, peak.centre)]
        columns = np.concatenate([*own, np.log(scales)], axis=-1)
        if origin is None:
            first = is_sound.argmax(axis=2)[..., None, None]
            origin = np.nan_to_num(np.take_along_axis(columns, first, axis=2))
        columns = np.insert(np.where(is_sound[..., None], columns - origin, 0), 0, 1, axis=-1)
        weights = (is_sound * np.where(peak.is_found, 1, _UNFINISHED) + 1e-100)[..., None]
        products += (weights * columns).mT @ columns
        inverse /= scales[..., None, :]
        correlations += np.sum(weights[..., None] * (inverse.mT @ inverse), axis=2)

    assert origin is not None
    count, effects, total = features.shape[1], root.shape[-1], np.array(products)[..., :1, :1]
    moments = products / total
    mean = moments[..., 0, 1:]
    covariance = moments[..., 1:, 1:] - mean[..., None] * mean[..., None, :]
    mean = mean + origin[:, :, 0]
    spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1)[..., :count, None])
    spread = np.where(spread > 1e-9 * np.abs(mean[..., :count, None]) + 1e-150, spread, np.inf)
    gram = covariance[..., :count, :count] / spread / spread.mT + _RIDGE * np.eye(count)
    slopes = np.linalg.solve(gram, covariance[..., :count, count:] / spread) / spread
    state = {
        "features": mean[..., :count],
        "middle": mean[..., count:].reshape(*mean.shape[:2], 2, effects),
        "slopes": slopes.reshape(*slopes.shape[:3], 2, effects),
        "root": np.linalg.cholesky(correlations / total + 1e-12 * np.eye(effects)),
    }
    return {name: np.moveaxis(one, 1, -1) for name, one in state.items()}


def frame(fit: Any, features: Any) -> tuple[Any, Any]:
    """m and log s, by (..., effect, group, point). For NumPy's arrays or JAX's."""
    offsets = features - fit["features"][..., None]
    change = (fit["slopes"][..., None] * offsets[..., None, None, :, :]).sum(axis=-5)
    shift, stretch = change[..., 0, :, :, :], change[..., 1, :, :, :]
    stretch = stretch / (1 + (stretch / _WIDEST) ** 2) ** 0.5
    return fit["middle"][..., 0, :, :, None] + shift, fit["middle"][..., 1, :, :, None] + stretch


@np.errstate(all="ignore")
def _other_peaks(fit: Arrays, peak: Peak, features: np.ndarray) -> Arrays:
    """Of peaks from several starts at one point, by (tile, group, start, ...) and in terms of z.

    Each has a `centre` and a `root`. Its `share` is zero if the fit itself stands for it.
    """
    centre, log_scale = frame(fit, features)
    white = np.linalg.inv(np.moveaxis(fit["root"], 3, 1))[:, :, None]
    white = white / np.moveaxis(np.exp(log_scale), 1, -1)[..., None, :]
    z = (white @ np.moveaxis(peak.centre - centre, 1, -1)[..., None])[..., 0]
    root = np.moveaxis(peak.root, (1, 2), (-2, -1))
    is_found = peak.is_found & np.isfinite(z).all(axis=-1)
    root = np.where(is_found[..., None, None], root, np.eye(z.shape[-1]))
    log_mass = np.where(is_found, peak.height - np.linalg.slogdet(root)[1], -np.inf)
    share = np.nan_to_num(np.exp(log_mass - log_mass.max(axis=-1, keepdims=True)))
    share = np.where(np.linalg.norm(z, axis=-1) > _WITHIN_REACH, share / (1 + share), 0)
    return {"centre": z, "root": white @ np.linalg.inv(root).mT, "share": share}


def no_second_peak(like: np.ndarray) -> Arrays:
    """The rest of the `state`. `like` is by (tile, effect, group)."""
    centre = np.zeros(np.moveaxis(like, 1, -1).shape)
    return _second_peak(centre, centre[..., None] + np.eye(like.shape[1]), np.array(False))


def with_second_peak(fit: Arrays, peak: Peak, features: np.ndarray) -> Arrays:
    """Half of a group's jumps go there. Its scale is then fixed, or that peak would move in z."""
    is_there = _other_peaks(fit, peak, features)["share"].max(axis=-1) > _FAINT
    fit = fit | {"slopes": fit["slopes"].copy()}
    fit["slopes"][:, :, 1] *= ~is_there[:, None, None]
    others, at = _other_peaks(fit, peak, features), np.nonzero(is_there)
    centre, root = (np.moveaxis(fit[name], -1, 1).copy() for name in ("second", "colour"))
    best = *at, others["share"].argmax(axis=-1)[at]
    centre[at], root[at] = others["centre"][best], others["root"][best]
    return fit | _second_peak(centre, root, is_there)


def _second_peak(centre: np.ndarray, root: np.ndarray, is_there: np.ndarray) -> Arrays:
    found = {"second": centre, "colour": root, "whiten": np.linalg.inv(root)}
    found["log_volume"] = np.where(is_there, np.linalg.slogdet(root)[1], np.inf)
    return {name: np.moveaxis(one, 1, -1) for name, one in found.items()}


def unreached(fit: Arrays, peak: Peak, features: np.ndarray) -> np.ndarray:
    """By (tile, group): the largest share of a peak that no jump is aimed at."""
    others = _other_peaks(fit, peak, features)
    offsets = others["centre"] - np.moveaxis(fit["second"], 2, 1)[:, :, None]
    white = (np.moveaxis(fit["whiten"], 3, 1)[:, :, None] @ offsets[..., None])[..., 0]
    return np.where(np.linalg.norm(white, axis=-1) > _WITHIN_REACH, others["share"], 0).max(axis=-1)
