"""The results of a model that was traced on its whole table, and the audit of its density."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.draws import Draws
from shardwise.errors import InputError
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_columns
from shardwise.models import loading, log_prior, loo
from shardwise.models.outcome import Outcome, as_chains, effects_group, log_prior_group
from shardwise.models.sites import by_row, site_log_prob
from shardwise.models.table.checks import audit, forms, terms
from shardwise.models.table.effects.results import Effects
from shardwise.models.table.predictions import fitted, pointwise, predictive_check
from shardwise.models.table.program import Program
from shardwise.models.table.whole.likelihood import WholeLikelihood
from shardwise.numerics.loo import psis_loo
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks
from shardwise.program.graph import DATA
from shardwise.types import Arrays

_MOST_CHECKED_ROWS, _NUMBERS_AT_ONCE, _ROWS_AT_ONCE = 200_000, 2**21, 1024


class Review:
    def __init__(self, likelihood: WholeLikelihood) -> None:
        self._own, self._analysis, self._model = likelihood, likelihood.analysis, likelihood.model
        self._layout, self._rows = likelihood.layout, likelihood.whole.rows
        self._program = Program(self._model.function, self._layout)

    def audited(self, points: np.ndarray, sampled: np.ndarray) -> Outcome:
        """Against NumPyro's own density, on the table as pandas reads it."""
        analysis, outcome = self._analysis, Outcome()
        files = analysis.description.files_of("shards")
        is_read = all(map(analysis.is_unchanged, files))
        try:
            with loading.users_code(self._model.file):
                rows = self._read_again(files) if is_read else self._own.rows
                model = self._model if self._model.concrete else forms.with_text(self._model, rows)
                found = terms.on_rows(model, self._program.log_joint, model.binding.data(rows))(
                    points
                )
        except InputError as error:
            return Outcome(reasons=[f"The audit of the sampled density failed. {error}"])
        gap = audit.gap(sampled, found)
        outcome.summary["audit"] = {
            "against": audit.WHOLE,
            "largest_difference": gap,
            "read_again": is_read,
        }
        if not np.all(np.abs(sampled - found) <= audit.tolerance(sampled)):
            outcome.reasons.append(
                f"The density that was sampled is not the model's. On {audit.WHOLE} its logarithm "
                f"differs by up to {gap:.3g}. If nothing that the model reads is random or changed "
                "during the run, pandas reads the table differently: save it as Parquet."
            )
        return outcome

    def outcome(self, draws: Draws, answers: list[Arrays]) -> Outcome:
        outcome, joint, is_by_group = Outcome(), draws.posterior, False
        if self._layout.local:
            effects = Effects(self._analysis, self._layout, draws)
            outcome.extend(self._witnessed(*effects.witnesses(answers)))
            outcome.reasons += effects.reasons(answers)
            outcome.extend(
                effects.left_out(answers) if (is_by_group := effects.by_group) else Outcome()
            )
            if (stored := effects.joint(answers)) is None:
                axes = {name: axis for name, (axis, _) in self._own.division.reported.items()}
                outcome.groups["effects"] = effects_group(*effects.moments(answers, axes))
                outcome.notes.append(effects.not_stored())
                if not is_by_group:
                    outcome.notes += pointwise.lacking(self._analysis, "the effects are not stored")
                return self._with_prior(outcome, draws, draws.posterior, self._layout.prior)
            joint = stored
            values = self._local_values(joint)
            outcome.groups["posterior"] = as_chains(values, draws.chains)
            if "audit" in outcome.summary and not self._analysis.is_brief:
                values |= self._own.density.prior.reports(draws.posterior[:1])
                latent = {name: values[name] for name in self._layout.free | self._layout.local}
                first = fitted.at_first_draw(self._model, self._own.rows, latent)
                outcome.summary["audit"]["at_first_draw"] = first
        answers.clear()  # they are as large as the draws
        final = replace(draws, points=joint, chosen=np.arange(len(joint)))
        if not is_by_group:
            outcome.extend(self._left_out(final))
        if self._analysis.is_brief:
            return outcome
        if self._rows <= _MOST_CHECKED_ROWS:
            source = predictive_check.Source(
                self._program, self._model, self._own.rows, np.arange(self._rows)
            )
            predictive_check.add_replicates(outcome, self._analysis, source, final)
        return self._with_prior(outcome, draws, joint, [*self._layout.prior, *self._layout.local])

    def _read_again(self, files: list[str]) -> np.ndarray:
        table = Table(files, self._analysis.description.facts["expected"])
        return np.column_stack(list(whole_columns(table, self._model.binding).values())[:-1])

    def _witnessed(self, points: np.ndarray, of_shards: np.ndarray) -> Outcome:
        """The shards' terms at given effects are all that their integrals and steps are made of."""
        shared = self._own.density.prepared(points[:, : self._layout.dimension])[0]
        return self.audited(
            points, of_shards + shared["log_prior"] + sum(shared["unsharded"].values())
        )

    def _at_draws(self, pick: Any, points: np.ndarray) -> Any:
        """`pick` takes a run of the model."""
        held, data = self._model.split(self._model.binding.data(self._own.rows))

        def at(x: jax.Array, data: Any) -> Any:
            return pick(self._program.run(x, self._model.binding.arguments(held | data)))

        each, data = compiled.at_each(at), jax.device_put(data)
        size = int(np.clip(_NUMBERS_AT_ONCE // max(self._rows, points.shape[1]), 1, 256))
        return in_chunks(lambda own: each(own, data), points, size)

    def _local_values(self, joint: np.ndarray) -> Arrays:
        names = [*self._layout.local, *self._layout.derived_local]
        return self._at_draws(
            lambda run: {n: jnp.asarray(run.trace[n]["value"]) for n in names}, joint
        )

    def _with_prior(
        self, outcome: Outcome, draws: Draws, points: np.ndarray, sites: list[str]
    ) -> Outcome:
        arguments = self._model.arguments(self._own.rows)
        found = log_prior.of_sites(lambda x: self._program.trace(x, arguments), sites, points)
        outcome.groups["log_prior"] = log_prior_group(found, draws.chains)
        return outcome

    def _left_out(self, final: Draws) -> Outcome:
        """A row at a time, if every site that observes the table has a term for each."""
        rows, whole, others = self._rows, self._own.whole, []
        observed = [name for name in whole.likelihood if name not in self._layout.local]
        is_sum = self._own.facts["method"] != "one shard" and not self._layout.discrete
        if not (is_sum and pointwise.is_wanted(self._analysis)):
            return Outcome(notes=pointwise.lacking(self._analysis))

        def of_rows(run: Any) -> jax.Array:
            total = jnp.zeros(rows)
            for name in observed:
                if (term := by_row(site_log_prob(run.trace[name]), rows)) is None:
                    others.append(name)
                else:
                    total += term
            return total

        count, is_kept = len(final.points), rows * len(final.points) <= pointwise.MOST_STORED
        used = np.linspace(
            0, count - 1, count if is_kept else min(pointwise.draws_for(rows), count)
        )
        values = self._at_draws(of_rows, final.points[used.round().astype(int)])
        counted = np.flatnonzero(values.any(axis=0))  # a row that the model masks is no observation
        if not len(counted) or any(whole.densities[name].depends & DATA for name in others):
            return Outcome(notes=pointwise.lacking(self._analysis))
        parts = [
            psis_loo(values[:, own].T)
            for own in np.array_split(counted, -(-len(counted) // _ROWS_AT_ONCE))
        ]
        each = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
        outcome = loo.outcome("row", counted, each, len(used))
        if is_kept:
            given = "rows", "row", counted, values[:, counted].astype(np.float32), final.chains
            outcome.groups["log_likelihood"] = loo.pointwise(*given)
        return outcome
