"""Ask the shards for their effects once the posterior is known, and put their answers together."""

import numpy as np

from shardwise.core.draws import Draws
from shardwise.models import loo
from shardwise.models.analysis import Analysis
from shardwise.models.outcome import Outcome, listing
from shardwise.models.table.effects import rules
from shardwise.models.table.effects.residents import WITNESSES, outermost
from shardwise.models.table.effects.tiles import LANES
from shardwise.models.table.facts import WholeFacts
from shardwise.models.table.predictions import pointwise
from shardwise.models.table.program import Layout
from shardwise.numerics.statistics import unpack
from shardwise.types import Arrays, Json

_ROWS_TIMES_POINTS, _POINTS = 1e7, (LANES, 512)
"""For the moments of effects that are not stored. The global parameters hardly vary then."""
_MOST_R_HAT, _MOST_MISSED = 1.1, 0.02
_GAUSSIAN_LEVEL = 3


class Effects:
    def __init__(self, analysis: Analysis, layout: Layout, draws: Draws) -> None:
        self._analysis, self._layout, self._draws = analysis, layout, draws
        self._facts: WholeFacts = analysis.description.facts["whole"]
        self._is_sampled = self._facts["method"] == "sample"
        self._fit = len(draws.chosen) * layout.local_size <= analysis.config.effects.max_values
        rows, self._groups = analysis.description.facts["rows"], self._units(outermost(analysis))
        self.by_group = not self._is_sampled and (
            analysis.config.loo == "groups"
            or (self._groups == rows and pointwise.is_wanted(analysis))
        )
        """Whether groups are left out. Where each is a row, no other way would be reliable."""
        count = int(np.clip(_ROWS_TIMES_POINTS / rows, *_POINTS))
        count = max(count, pointwise.draws_for(self._groups)) if self.by_group else count
        count = len(draws.chosen) if self._fit else 2 ** int(np.log2(count))
        self._points = draws.posterior[
            (2 * np.arange(count) + 1) * len(draws.chosen) // (2 * count)
        ]
        if self._is_sampled:
            self._points = draws.posterior.reshape(draws.chains, -1, layout.dimension)[:, -1]

    def question(self, *, is_gaussian: bool) -> Arrays:
        asked: Json = rules.peaks_question(self._analysis, self._draws) | {"is_kept": self._fit}
        if self._is_sampled:
            steps = self._draws.pick(self._draws.values["step"]).reshape(self._draws.chains, -1)
            asked |= {"action": "chains", "steps": steps[0].astype(int), "last": self._points}
        else:
            asked |= {"action": "effects", "points": self._points, "by_group": self.by_group}
            asked["with_values"] = (
                self._fit and self._groups * len(self._points) <= pointwise.MOST_STORED
            )
            if is_gaussian and self._facts["effects"] <= 2 and not self._fit:
                asked["settings/level"] = _GAUSSIAN_LEVEL  # the sites need not be linear in them
        return {name: np.asarray(one) for name, one in asked.items()}

    def witnesses(self, answers: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        """Points with all their effects, and what the shards say of the log-density there."""
        joint = sum(one["joint"][:WITNESSES] for one in answers)
        return self._joint(self._points[:WITNESSES], answers, "witness"), np.asarray(joint)

    def joint(self, answers: list[Arrays]) -> np.ndarray | None:
        """The posterior's points with their effects, if those are stored."""
        if not all(unpack("free", one) for one in answers):
            return None
        return self._joint(self._draws.posterior, answers, "free")

    def moments(self, answers: list[Arrays], axes: dict[str, int]) -> tuple[Arrays, Arrays]:
        """Each site's mean and standard deviation. `axes` are those of its units."""
        mean, variance = (self._gathered(answers, kind, axes) for kind in ("mean", "variance"))
        return mean, {name: np.sqrt(one.clip(0)) for name, one in variance.items()}

    def not_stored(self) -> str:
        values = len(self._draws.chosen) * self._layout.local_size
        return (
            f"The draws of the effects would be {values:,} values, so `posterior` lacks them, and "
            "the group `effects` has their means and standard deviations. `effects.max_values` "
            "raises the limit."
        )

    def reasons(self, answers: list[Arrays]) -> list[str]:
        if not self._is_sampled:
            return []
        found, sites = [], listing(list(map(repr, self._layout.local)))
        shares, units = (
            np.concatenate([one.get(f"unreached/{name}", []) for one in answers])
            for name in ("share", "unit")
        )
        # What is missing moves a global parameter by about its sum over the root of the groups.
        if shares.max(initial=0) > _MOST_MISSED or shares.sum() > _MOST_MISSED * self._groups**0.5:
            found.append(rules.several_peaks(sites, units[shares > shares.max() / 10]))
        for name, r_hat in self._gathered(answers, "r_hat", {}).items():
            if name in self._layout.local and not r_hat.max() < _MOST_R_HAT:
                unit = np.unravel_index(np.nan_to_num(r_hat, nan=np.inf).argmax(), r_hat.shape)[0]
                found.append(
                    f"The chains disagree on the effects in '{name}', most on those of group "
                    f"{unit}: R-hat is {r_hat.max():.2f}. Raise `target_ess`, or check that "
                    "group's rows."
                )
        return found

    def left_out(self, answers: list[Arrays]) -> Outcome:
        found = [unpack("loo", one) for one in answers]
        order = np.argsort(np.concatenate([one["unit"] for one in found]))
        each = {name: np.concatenate([one[name] for one in found])[order] for name in found[0]}
        site, named = outermost(self._analysis), self._analysis.description.dimensions
        axis, labels = self._facts["axes"][site], each["unit"]
        unit = "group" if self._analysis.config.loo == "groups" else "row"
        if unit == "group" and (own := named.dims.get(site)) and own[axis] in named.coords:
            labels = np.array(named.coords[own[axis] or ""], object)[labels]
        outcome = loo.outcome(unit, labels, each, len(self._points))
        if "values" in each:
            given = f"{unit}s", unit, labels, each["values"].T, self._draws.chains
            outcome.groups["log_likelihood"] = loo.pointwise(*given)
        return outcome

    def _units(self, site: str) -> int:
        return self._facts["shapes"][site][self._facts["axes"][site]]

    def _joint(self, points: np.ndarray, answers: list[Arrays], kind: str) -> np.ndarray:
        found = self._gathered(answers, kind, self._facts["axes"])
        flat = [found[name].reshape(-1, len(points)).T for name in self._layout.local]
        return np.hstack([points, *flat])

    @staticmethod
    def _gathered(answers: list[Arrays], kind: str, axes: dict[str, int]) -> Arrays:
        """In the sites' own order of units."""
        found = {}
        for name in unpack(kind, answers[0]):
            order = np.argsort(np.concatenate([one[f"units/{name}"] for one in answers]))
            values = np.concatenate([one[f"{kind}/{name}"] for one in answers])[order]
            found[name] = np.moveaxis(values, 0, axes.get(name, 0))
        return found
