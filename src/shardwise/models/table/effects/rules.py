"""The ladder of rules for a model's effects, and what groups with several peaks ask of it."""

import numpy as np

from shardwise.core.draws import Draws
from shardwise.models.analysis import Analysis
from shardwise.models.base import Unresolved
from shardwise.models.outcome import listing
from shardwise.models.table.facts import WholeFacts
from shardwise.numerics import quadrature
from shardwise.types import Arrays, Json


class Rules:
    first = 1

    def __init__(self, analysis: Analysis, facts: WholeFacts) -> None:
        self._analysis, self._sites = analysis, listing(list(map(repr, facts["axes"])))
        self._ladder = quadrature.ladder(facts["effects"])
        self.nodes = [len(rule.steps) for rule in self._ladder]
        self.for_shards = 2 if facts["effects"] == 1 else 1

    def question(self, draws: Draws) -> Arrays:
        return peaks_question(self._analysis, draws)

    def unresolved(self, answers: list[tuple[Arrays, Json]]) -> Unresolved:
        names = "distance", "width", "unit"
        found = {n: np.concatenate([one[f"peaks/{n}"] for one, _ in answers]) for n in names}
        resolves = np.array(
            [one.resolves(found["distance"], found["width"]) for one in self._ladder]
        )
        if (is_lost := ~resolves[-1]).any():
            return Unresolved(reason=several_peaks(self._sites, found["unit"][is_lost]))
        return Unresolved(int(resolves.argmax(axis=0).max(initial=0)))

    def too_coarse(self, error: float) -> str:
        return (
            f"No rule of up to {self.nodes[-1]:,} nodes integrates the effects in {self._sites} "
            f"well enough: the log-density of the draws is off by {error:.2g}. Some group's "
            "posterior has an edge, a kink or a long tail. `effects: {method: sample}` samples "
            "them, and `global` keeps them with the other parameters."
        )


def peaks_question(analysis: Analysis, draws: Draws) -> Arrays:
    """At two draws, each group climbs from several starts."""
    seed = analysis.rng("peaks").integers(2**31)
    points = draws.posterior[np.array([1, 2]) * len(draws.chosen) // 3]
    return {"action": np.array("peaks"), "points": points, "seed": np.array(seed)}


def several_peaks(sites: str, units: np.ndarray) -> str:
    return (
        f"The effects in {sites} have separate modes in {len(np.unique(units)):,} group(s), such "
        f"as number {listing(np.unique(units).tolist(), 3)}, and the draws may lack one of them. "
        "Remove the symmetry from the model, or sum over the alternatives with a discrete site."
    )
