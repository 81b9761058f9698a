"""Fit a smooth function of many variables as a sum of polynomials in up to four of them.

Most variables hardly interact. So the terms of each set of variables share one prior width, which
the evidence chooses (MacKay 1992), and a second pass spends more terms on the sets that mattered.
"""

import math
from dataclasses import dataclass
from itertools import combinations, islice, product, zip_longest

import numpy as np
from numpy.polynomial.chebyshev import chebvander

_DEGREE = 12
_SPAN = 4.0  # standard deviations, over which each variable is squeezed into (−1, 1)
_PAIR_TERMS = 600  # in the first pass, unless there are more pairs than that
_CHUNK = 256
_ROWS = 1024
_ERROR_DRAWS = 15

type Term = tuple[tuple[int, int], ...]
"""A product of Chebyshev polynomials, as the variable and degree of each."""
type Tiers = dict[int, list[tuple[int, int]]]
"""For sets of 2, 3 or 4 variables, strongest first: how many sets get terms up to which degree."""

COARSE: Tiers = {2: [(4, 4), (12, 2)]}
PLAIN: Tiers = {2: [(2, 13), (4, 8), (12, 5), (60, 3), (_PAIR_TERMS, 2)], 3: [(8, 5), (24, 4)]}
RICH: Tiers = PLAIN | {3: [(6, 7), (14, 5), (60, 4)], 4: [(30, 5)]}


@dataclass(frozen=True)
class Basis:
    centre: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    """(factor, term): rows of the table of polynomials, in which row 0 is the constant."""

    @classmethod
    def of(cls, centre: np.ndarray, scale: np.ndarray, terms: list[Term]) -> "Basis":
        rows = [[axis * (_DEGREE + 1) + degree for axis, degree in term] for term in terms]
        return cls(centre, scale, np.array(list(zip_longest(*rows, fillvalue=0))))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """With shape (term, point)."""
        squeezed = np.tanh((points - self.centre) / self.scale).astype(np.float32)
        table = chebvander(squeezed.T, _DEGREE).transpose(0, 2, 1).reshape(-1, len(points))
        values = table[self.factors[0]]
        for rows in self.factors[1:]:
            values *= table[rows]
        return values


@dataclass(frozen=True)
class Surface:
    basis: Basis
    offset: float
    coefficients: np.ndarray
    """The best in the first row, and in the others draws of their error."""
    noise: float
    """The typical misfit at a point of weight one."""

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their standard errors."""
        starts = range(0, len(points), _CHUNK)
        pieces = [self.coefficients @ self.basis(points[at : at + _CHUNK]) for at in starts]
        values, *errors = np.concatenate(pieces, axis=1, dtype=np.float64)
        return self.offset + values, np.sqrt(np.mean(np.square(errors), axis=0) + self.noise**2)


def fit_surface(
    points: np.ndarray, values: np.ndarray, weights: np.ndarray, tiers: Tiers = PLAIN
) -> Surface:
    """`weights` are inverse variances, up to a factor."""
    shares = weights / weights.sum()
    centre, offset = shares @ points, float(shares @ values)
    scale = _SPAN * np.sqrt(shares @ (points - centre) ** 2) + 1e-300
    dimension = points.shape[1]
    pairs = list(combinations(range(dimension), 2))
    alone = [(), *(((axis, n),) for axis in range(dimension) for n in range(1, _DEGREE + 1))]

    def fit(terms: list[Term]) -> tuple[Surface, dict[tuple[int, ...], float]]:
        basis = Basis.of(centre, scale, terms)
        coefficients, noise, widths = _regress(basis(points), values - offset, weights, terms)
        return Surface(basis, offset, coefficients, noise), widths

    degree = next((n for n in (4, 3) if len(pairs) * n * (n - 1) / 2 <= _PAIR_TERMS), 2)
    degree = 2 if tiers is COARSE else degree
    widths = fit(alone + [term for pair in pairs for term in _terms(pair, degree)])[1]
    return fit(alone + _where_it_matters(widths, dimension, tiers))[0]


def _where_it_matters(
    widths: dict[tuple[int, ...], float], dimension: int, tiers: Tiers
) -> list[Term]:
    terms = []
    strengths = {axes: math.log(width) for axes, width in widths.items()}
    for size, own in tiers.items():
        sets = combinations(range(dimension), size)
        ranked = iter(
            sorted(sets, key=lambda s: -sum(map(strengths.__getitem__, combinations(s, 2))))
        )
        for count, degree in own:
            terms += [term for axes in islice(ranked, count) for term in _terms(axes, degree)]
    return terms


def _terms(axes: tuple[int, ...], degree: int) -> list[Term]:
    """All that involve each of `axes`, up to a total degree."""
    choices = product(range(1, degree), repeat=len(axes))
    return [tuple(zip(axes, each, strict=True)) for each in choices if sum(each) <= degree]


def _regress(
    features: np.ndarray, values: np.ndarray, weights: np.ndarray, terms: list[Term]
) -> tuple[np.ndarray, float, dict[tuple[int, ...], float]]:
    """The coefficients, the noise, and the prior width of each set of variables."""
    sets: dict[tuple[int, ...], int] = {}
    owner = np.array([sets.setdefault(tuple(a for a, _ in term), len(sets)) for term in terms])
    # Within a set, higher degrees are expected to be smaller.
    decay = np.array([1 + sum(n - 1 for _, n in term) for term in terms]) ** -1.5
    size = np.sqrt(np.average(values**2, weights=weights)) + 1e-12
    values, variances, noise = values / size, np.ones(len(sets)), 0.01 * weights.mean()
    gram, moments = _normal_equations(features, values, weights)
    for step in range(5):
        prior = variances[owner] * decay**2
        covariance = np.linalg.inv(gram / noise + np.diag(1 / prior))
        coefficients = covariance @ moments / noise
        determined = 1 - np.diag(covariance) / prior
        squares = np.bincount(owner, (coefficients / decay) ** 2)
        variances = (squares + 1e-7) / (np.bincount(owner, determined) + 0.1)
        residuals = values - coefficients.astype(np.float32) @ features
        misfit = residuals**2
        noise = max(weights @ misfit / max(len(values) - determined.sum(), 1), 1e-8)
        if step == 1:
            # Values far below count as under Student t noise, so that a cliff does not bend the
            # whole surface. Those above count in full: to underrate them would cost heavy weights.
            weights = weights * 5 / (4 + 2 * weights * misfit / noise * (residuals < 0))
            gram, moments = _normal_equations(features, values, weights)
    widths = dict(zip(sets, np.sqrt(variances), strict=True))
    root = np.linalg.cholesky((covariance + covariance.T) / 2)
    errors = np.random.default_rng(0).standard_normal((_ERROR_DRAWS, len(root))) @ root.T
    rows = size * np.vstack([coefficients, errors])
    return rows.astype(np.float32), float(size * np.sqrt(noise)), widths


def _normal_equations(
    features: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gram, moments = np.zeros((len(features),) * 2), np.zeros(len(features))
    for part in (slice(at, at + _ROWS) for at in range(0, len(values), _ROWS)):
        root = np.sqrt(weights[part])
        scaled = features[:, part] * root
        gram += scaled @ scaled.T
        moments += scaled @ (root * values[part])
    return gram, moments
