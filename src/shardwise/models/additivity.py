"""Test, before any sampling, that a model's likelihood really adds over shards.

The model is evaluated on some rows and on two interleaved, unequal parts of them. A site whose
value is the same on all three takes no data, and belongs to the prior. Any other must be the sum
of its two parts.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from shardwise.errors import InputError
from shardwise.models import structure
from shardwise.models.loading import file_of
from shardwise.models.program import Program, site_log_prob
from shardwise.models.rows import RowDensity
from shardwise.models.structure import Structure
from shardwise.tables.binding import Binding
from shardwise.tables.scan import Scan

_NEEDS_CONCRETE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
    TypeError,  # what JAX raises for a traced shape
)
_REMEDIES = (
    "Sharding needs rows that are independent given the parameters. If the model centres or "
    "scales a column, do that in the table or pass the whole table's figures as constants "
    "(`arguments: {NAME: {value: ...}}`). If it links neighbouring rows, add the lagged values as "
    "columns, or keep linked rows together with `group_by`. If one `factor` holds both prior and "
    "data terms, split it in two."
)


class NotAdditiveError(InputError):
    """The model is a fault when sharded, and fine when each dataset is fitted whole."""


@dataclass(frozen=True)
class Examined:
    density: RowDensity
    structure: Structure
    fingerprint: list[str]
    """The log-density at fixed points, which changes if anything that the model reads does."""


def examine(
    function: Callable[..., Any], binding: Binding, scan: Scan, *, group: int | None, each: bool
) -> Examined:
    """`group` is the column whose groups stay whole. With `each`, rows may be linked at will."""
    trial = _Trial(function, binding, scan)
    trial.check_latent_shapes()
    structure.check_size(trial.file, trial.structure.layout)
    # With `each`, impossible rows fail their own dataset only, so a few good rows will do here.
    few = [np.resize(rows, (5, rows.shape[1])) for rows in np.array_split(trial.rows, 5)]
    trial.check_finite([trial.rows, *(few if each else [])])
    trial.check_indices()
    style = "anchored" if trial.concrete else "padded"
    try:
        trial.check_sums(group=None)
    except NotAdditiveError:
        style = "concrete" if trial.concrete else "plain"
        if not each:
            if group is None or trial.concrete:
                raise
            trial.check_sums(group)
    template = scan.anchors if style == "anchored" else scan.sample[:2]
    density = RowDensity(trial.program, binding, template, style)
    return Examined(density, trial.structure, trial.fingerprint())


class _Trial:
    def __init__(self, function: Callable[..., Any], binding: Binding, scan: Scan) -> None:
        self.function, self.binding, self.scan = function, binding, scan
        self.file = file_of(function)
        self.rows = np.resize(scan.sample, (max(len(scan.sample), 5), scan.sample.shape[1]))
        self.concrete = False
        try:
            self.structure = self._discover(self.rows)
        except _NEEDS_CONCRETE:
            self.concrete = True
            self.structure = self._discover(self.rows)
        self.program = Program(function, self.structure.layout)
        self.points = np.zeros((0, 0))
        self.whole: dict[str, dict[str, np.ndarray]] = {}

    def check_latent_shapes(self) -> None:
        layout = self.structure.layout
        smaller = self._discover(self._parts(None)[0])
        for name, shape in layout.free.items():
            if smaller.layout.free.get(name) != shape:
                unfilled = set(self._missing_arguments())
                hint = (
                    f" No column fills the argument(s) {', '.join(unfilled)}." if unfilled else ""
                )
                raise InputError(
                    f"{self.file}: site '{name}' is a latent variable with one value per row, "
                    f"which shards cannot share.{hint} If it is data, give it `obs=` a column. "
                    "Otherwise integrate it out, or fit with `mode: each` and a `population`."
                )
        if not self.structure.observed:
            raise InputError(f"{self.file}: no site is observed. Give one `obs=` a column.")

    def check_finite(self, choices: list[np.ndarray]) -> None:
        """Settle on the first choice of rows that has a finite density at some point."""
        for rows in choices:
            self.rows, evaluate = rows, self._evaluator(rows)
            for points in self._trial_points():
                self.points, self.whole = points, evaluate(points)
                if self._finite().any():
                    return
        terms = self.whole["prior"] | self.whole["likelihood"]
        worst = min(terms, key=lambda name: np.isfinite(terms[name]).sum())
        raise InputError(
            f"{self.file}: the model's density is zero or NaN at all of 2,000 points tried, "
            f"because of site '{worst}'. Check that the data lie in the support of its "
            "distribution, and that its parameters are valid."
        )

    def _trial_points(self) -> Iterator[np.ndarray]:
        spreads = np.repeat([0.3, 1.0, 3.0, 10.0], 16)[:, None]
        shape = (len(spreads), self.program.layout.dimension)
        yield spreads * np.random.default_rng(0).standard_normal(shape)
        arguments = self._arguments(self._with_anchors(self.rows))
        draw = jax.jit(jax.vmap(lambda key: self.program.sample_prior(key, arguments)))
        for attempt in range(32):
            stretch = attempt if attempt % 2 else 1  # flat priors reach far
            yield stretch * np.array(draw(jax.random.split(jax.random.key(attempt), len(spreads))))

    def check_sums(self, group: int | None) -> None:
        parts = [self._evaluator(rows)(self.points) for rows in self._parts(group)]
        anchors = self._evaluator(self.rows[:0])(self.points) if self.concrete else None
        usable = self._finite()

        def close(one: np.ndarray, other: np.ndarray) -> bool:
            return one.shape == other.shape and np.allclose(
                one[usable], other[usable], rtol=1e-10, atol=1e-8, equal_nan=True
            )

        def constant(kind: str, name: str) -> bool:
            whole = self.whole[kind][name]
            return all(name in part[kind] and close(part[kind][name], whole) for part in parts)

        if self._settle_prior(constant) and self.program.layout.discrete:
            self.whole = self._evaluator(self.rows)(self.points)
            return self.check_sums(group)
        layout = self.program.layout
        for name in layout.free:
            if not (constant("prior", name) and constant("values", name)):
                raise NotAdditiveError(
                    f"{self.file}: the prior of site '{name}' depends on the data, so it would "
                    "differ between shards. Pass the whole table's figures as constants "
                    "(`arguments: {NAME: {value: ...}}`)."
                )
        if not set(self.structure.observed) - set(layout.prior):
            raise NotAdditiveError(
                f"{self.file}: no observed site changes with the rows. Check each `obs=`."
            )
        for name, whole in self.whole["likelihood"].items():
            total = sum(part["likelihood"].get(name, np.zeros_like(whole)) for part in parts)
            repeated = anchors["likelihood"][name] if anchors else 0
            if name not in layout.prior and not close(np.asarray(total - repeated), whole):
                raise self._not_additive(name)
        return None

    def fingerprint(self) -> list[str]:
        total = sum(self.whole["prior"].values()) + sum(self.whole["likelihood"].values())
        return [f"{value:.7g}" for value in np.asarray(total)[self._finite()][:4]]

    def _settle_prior(self, constant: Callable[[str, str], bool]) -> bool:
        """Move the sites that no row enters to the prior. Returns whether any moved."""
        layout = self.program.layout
        moved = [n for n in self.structure.observed if n not in layout.prior]
        moved = [name for name in moved if constant("observed", name)]
        derived = [
            n for n in self.whole["values"] if n not in layout.free and constant("values", n)
        ]
        order = [name for name in self.structure.shapes if name in derived]
        layout = replace(layout, prior=[*layout.prior, *moved], derived=order)
        self.program = Program(self.function, layout)
        return bool(moved)

    def _not_additive(self, name: str) -> NotAdditiveError:
        extra = ""
        if name in self.structure.layout.discrete:
            extra = " A discrete latent must have one value per row, inside a plate."
        return NotAdditiveError(
            f"{self.file}: the log-likelihood of site '{name}' on a set of rows is not the sum "
            f"over its parts.{extra} {_REMEDIES}"
        )

    def _finite(self) -> np.ndarray:
        terms = [*self.whole["prior"].values(), *self.whole["likelihood"].values()]
        return np.isfinite(terms).all(axis=0)

    def _parts(self, group: int | None) -> list[np.ndarray]:
        units = np.arange(len(self.rows)) if group is None else self.rows[:, group]
        distinct, unit = np.unique(units, return_inverse=True)
        if len(distinct) == 1:  # one group, which is never split
            return [self.rows, self.rows[:0]]
        first = np.random.default_rng(0).permutation(len(distinct)) < 0.35 * len(distinct)
        return [self.rows[first[unit]], self.rows[~first[unit]]]

    def _with_anchors(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, self.scan.anchors]) if self.concrete else rows

    def _arguments(self, rows: np.ndarray) -> dict[str, Any]:
        data = self.binding.data(rows)
        return self.binding.arguments(data if self.concrete else jax.tree.map(jnp.asarray, data))

    def _missing_arguments(self) -> list[str]:
        given = self._arguments(self.rows[:1])
        parameters = inspect.signature(self.function).parameters
        return [n for n, one in parameters.items() if one.default is None and n not in given]

    def _discover(self, rows: np.ndarray) -> Structure:
        data = self.binding.data(self._with_anchors(rows))
        if self.concrete:
            return structure.discover(self.function, lambda _: self.binding.arguments(data), None)
        return structure.discover(self.function, self.binding.arguments, data)

    def _evaluator(self, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        """Compile every site's log-density and value on some rows, for a batch of points."""
        data = self.binding.data(self._with_anchors(rows))
        layout = self.program.layout

        def terms(x: jax.Array, traced: Any) -> Any:
            arguments = self.binding.arguments(data if self.concrete else traced)
            trace = self.program.trace(x, arguments)
            values = {name: jnp.asarray(trace[name]["value"]) for name in self.structure.shapes}
            parameters = {name: values[name] for name in layout.free}
            observed = [name for name in self.structure.observed if name in trace]
            return {
                "values": values,
                "prior": {name: site_log_prob(trace[name]).sum() for name in layout.free},
                "observed": {name: site_log_prob(trace[name]).sum() for name in observed},
                "likelihood": self.program.site_log_likelihoods(parameters, arguments),
            }

        compiled = jax.jit(jax.vmap(terms, (0, None)))
        return lambda points: jax.tree.map(np.array, compiled(points, data))

    def check_indices(self) -> None:
        """JAX clamps an index that is out of range, which would give a wrong answer silently."""
        if self.program.layout.discrete or not self.binding.integers:
            return
        arguments = self._arguments(self._with_anchors(self.rows))

        def log_likelihood(x: jax.Array) -> jax.Array:
            parameters = self.program.values(x, arguments, self.program.layout.free)
            return self.program.log_likelihood(parameters, arguments)

        checked = jax.jit(checkify.checkify(log_likelihood, errors=checkify.index_checks))
        try:
            message = checked(self.points[self._finite()][0])[0].get()
        except (ValueError, TypeError, NotImplementedError):  # not every operation can be checked
            return
        if message:
            raise InputError(
                f"{self.file}: {message.strip()} An index column must count from 0. Pass it as "
                "`{codes: NAME}` under `arguments`, and its size as `{levels: NAME}`."
            )
