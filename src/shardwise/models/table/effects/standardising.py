"""Fit each group's peak as a function of what its effects meet, by a ridge regression."""

from collections.abc import Iterable

import numpy as np

from shardwise.models.table.effects.peaks import Peak
from shardwise.types import Arrays

_RIDGE, _UNFINISHED = 1e-3, 1e-3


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
