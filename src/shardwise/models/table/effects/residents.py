"""What a shard does when it is asked about its effects. Sampled ones stay here between requests."""

import shutil
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import jax
import numpy as np

from shardwise.core.density import Density, Shard
from shardwise.errors import DamagedFileError, ShardwiseError
from shardwise.io import records, storage
from shardwise.models.analysis import Analysis
from shardwise.models.table.effects import peaks, standardising
from shardwise.models.table.effects.tiles import TERM, Tiles, peaks_from
from shardwise.models.table.program import Layout
from shardwise.numerics.loo import psis_loo
from shardwise.numerics.statistics import pack, unpack
from shardwise.program.chunks import padded_chunks
from shardwise.types import Arrays, Json

WITNESSES = 2
"""The draws of all effects that the audit is given."""
_REACHES = np.array([[0, -0.5, 1.5, -1.5, 4, -4, 12, -12], [0, -0.2, 0.8, -0.8, 2.5, -2.5, 30, -7]])
"""Of the starts at each of two points, in units of the prior's scale."""
_NEGLIGIBLE = 1e-3  # of a group's mass
_NEWTON_STEPS = 12  # a fit need not be exact
_SPARE = 3  # later rounds thin the draws of earlier ones


@dataclass
class Moments:
    """Of each site's values, along their last axis apart: that of the chains, or of some points."""

    count: int = 0
    mean: Arrays = field(default_factory=dict)
    squares: Arrays = field(default_factory=dict)

    def add(self, values: Arrays, variances: Arrays | None = None) -> None:
        self.count += 1
        for name, value in values.items():
            change, own = value - self.mean.get(name, 0), variances[name] if variances else 0
            self.mean[name] = self.mean.get(name, 0) + change / self.count
            self.squares[name] = self.squares.get(name, 0) + change**2 * (1 - 1 / self.count) + own


@dataclass
class Chained:
    """What a shard knows of the chains, which is also its checkpoint."""

    step: int = 0
    state: Arrays = field(default_factory=dict)
    """That of the tiles, when it is saved."""
    moments: Moments = field(default_factory=Moments)
    """Since the warm-up."""
    kept: dict[int, Arrays] = field(default_factory=dict)
    is_whole: bool = True
    """Whether no draw has had to be dropped."""


class Residents:
    """An `Inspector`. In its answers each site's values are by (unit, ..., point)."""

    def __init__(self, analysis: Analysis, density: Density, layout: Layout, axes: Json) -> None:
        self._analysis, self._density, self._axes = analysis, density, axes
        self._size = layout.local_size
        self._term: Any = density.terms[TERM]
        self._chained: dict[int, Chained] = {}
        self._passing: dict[int, list[int]] = {}
        self._units = cache(lambda index: storage.load(analysis.shard_file(index), "units/")[0])

    def __call__(self, index: int, shard: Shard, asked: Arrays) -> tuple[Arrays, Json]:
        return getattr(self, f"_{asked['action']}")(index, shard, asked) or {}, {}

    def _peaks(self, index: int, shard: Shard, asked: Arrays) -> Arrays:
        parts, units = [], self._unit_of_groups(index, shard[TERM])
        for point, reach in zip(asked["points"], _REACHES, strict=True):
            found = peaks.rivals(self._searched(_rng(asked, index), shard, point, reach)[0])
            at = np.nonzero(found.pop("share") > _NEGLIGIBLE)
            parts.append({name: one[at] for name, one in found.items()} | {"unit": units[at[:2]]})
        return pack("peaks", jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts))

    def _searched(self, rng: np.random.Generator, shard: Shard, point: Any, reach: Any) -> Any:
        """From pairs of opposite starts, and first from the usual one."""
        ways = rng.standard_normal((*shard[TERM].arrays["present"].shape, len(reach) // 2))
        starts = (ways / np.linalg.norm(ways, axis=1, keepdims=True)).repeat(2, axis=-1) * reach
        starts[..., 0] = peaks.START
        return self._climbed(
            shard[TERM], starts, point[None].repeat(len(reach), 0), peaks.MOST_STEPS
        )

    def _effects(self, index: int, shard: Shard, asked: Arrays) -> Arrays:
        """Of integrated effects: draws at all the points, or else their moments."""
        term = self._term.with_settings(unpack("settings", asked))
        is_kept, by_group, rng = bool(asked["is_kept"]), bool(asked["by_group"]), _rng(asked, index)
        tiles, effects, groups = shard[TERM].arrays["present"].shape
        lanes, parts, moments = self._density.points_at_once(shard), list[Arrays](), Moments()
        for points in padded_chunks(asked["points"], lanes):
            given = (
                self._prepared(points),
                shard[TERM],
                rng.random((tiles, 1 + effects, groups, lanes)),
            )
            found = term.effects(*given, with_moments=not is_kept, by_group=by_group)
            found = jax.tree.map(np.asarray, found)
            own = {"joint": found["joint"].sum(axis=0)}
            own |= {"by_group": found["log_likelihood"]} if by_group else {}
            if is_kept or not parts:
                own |= pack("free", self._by_unit(index, found["free"], self._axes))
            parts.append(own)
            if not is_kept:
                moments.add(found["mean"], found["variance"])
        answer = {
            name: np.concatenate([one[name] for one in parts if name in one], axis=-1)
            for name in parts[0]
        }
        answer = {name: one[..., : len(asked["points"])] for name, one in answer.items()}
        witness = {name: one[..., :WITNESSES] for name, one in unpack("free", answer).items()}
        answer |= pack("witness", witness) | self._of_moments(index, moments)
        if by_group:
            units = self._unit_of_groups(index, shard[TERM])
            values = answer.pop("by_group")[units >= 0]
            answer |= pack("loo", psis_loo(values) | {"unit": units[units >= 0]})
            answer |= {"loo/values": values.astype(np.float32)} if asked["with_values"] else {}
        wanted = {
            name: one for name, one in answer.items() if is_kept or not name.startswith("free/")
        }
        return wanted | self._numbers(index)

    def _standardise(self, index: int, shard: Shard, asked: Arrays) -> None:
        tiles, chains = shard[TERM], asked["points"].shape[1]
        z, middle = (np.asarray(tiles.arrays["state"][name]) for name in ("z", "middle"))
        starts = (middle[:, 0] + peaks.START * np.exp(middle[:, 1]))[..., None].repeat(chains, -1)
        rng = _rng(asked, index)
        if asked["is_first"]:
            z, self._chained[index] = rng.standard_normal(starts.shape), Chained()
        found = (self._climbed(tiles, starts, points, _NEWTON_STEPS) for points in asked["points"])
        state = standardising.fitted(found) | standardising.no_second_peak(middle[:, 0]) | {"z": z}
        if asked["is_last"] and not self._term.is_gaussian:
            searched = self._searched(rng, shard, asked["points"].mean((0, 1)), _REACHES.ravel())
            state = standardising.with_second_peak(state, *searched)
        _set_state(shard, state)

    def _refresh(self, index: int, shard: Shard, asked: Arrays) -> None:
        own, tiles = self._chained.get(index), shard[TERM]
        if not own or own.step != asked["step"]:
            raise ShardwiseError(
                f"The process that held shard {index} lost its effects. Run the same command again."
            )
        given = self._prepared(asked["points"]), tiles, self._term.noise(_rng(asked, index), tiles)
        z, free, values = self._term.refreshed(*given)
        _set_state(shard, tiles.arrays["state"] | {"z": z})
        own.step += 1
        if asked["counts"]:
            own.moments.add(jax.tree.map(np.asarray, values))
        if asked["is_kept"] and own.is_whole:
            own.kept[own.step - 1] = jax.tree.map(
                np.float32, self._by_unit(index, free, self._axes)
            )
            held = len(own.kept) * len(asked["points"]) * self._size
            if held > _SPARE * self._analysis.config.effects.max_values:
                own.kept, own.is_whole = {}, False

    def _save(self, index: int, shard: Shard, asked: Arrays) -> None:
        """The state at the end of each round stays, and the last two from within one."""
        own, passing = self._chained[index], self._passing.setdefault(index, [])
        state = jax.tree.map(np.asarray, shard[TERM].arrays["state"])
        records.save(self._analysis.effects_file(index, own.step), replace(own, state=state), {})
        passing[:] = [step for step in passing if step != own.step]
        passing += [] if asked["is_last"] else [own.step]
        while len(passing) > 2:
            self._analysis.effects_file(index, passing.pop(0)).unlink(missing_ok=True)

    def _resume(self, index: int, shard: Shard, asked: Arrays) -> None:
        if index not in self._chained or self._chained[index].step != asked["step"]:
            path = self._analysis.effects_file(index, int(asked["step"]))
            try:
                own = records.load(path, Chained)[0]
            except (FileNotFoundError, DamagedFileError):
                shutil.rmtree(self._analysis.folder("rounds"), ignore_errors=True)
                raise ShardwiseError(
                    f"{path} is missing or damaged. Run the same command again, to refine anew."
                ) from None
            _set_state(shard, own.state)
            self._chained[index] = replace(own, state={})

    def _chains(self, index: int, shard: Shard, asked: Arrays) -> Arrays:
        """Of sampled effects: their moments and R-hat, and any draws at some `steps`."""
        own = self._chained[index]
        free, joint = self._term.witness(self._prepared(asked["last"]), shard[TERM])
        witness = {n: x[..., :WITNESSES] for n, x in self._by_unit(index, free, self._axes).items()}
        answer = {"joint": np.sum(joint, axis=0)} | pack("witness", witness) | self._numbers(index)
        answer |= self._of_moments(index, own.moments)
        if asked["is_kept"] and own.is_whole:
            steps = [own.kept[step] for step in asked["steps"].tolist()]
            draws = jax.tree.map(lambda *leaves: np.stack(leaves, axis=-1), *steps)
            answer |= pack("free", {n: x.reshape(*x.shape[:-2], -1) for n, x in draws.items()})
        if not self._term.is_gaussian:
            given = _rng(asked, index), shard, asked["points"][0], _REACHES.ravel()
            state = jax.tree.map(np.asarray, shard[TERM].arrays["state"])
            shares = standardising.unreached(state, *self._searched(*given))
            units = self._unit_of_groups(index, shard[TERM])
            answer |= {"unreached/share": shares[shares > 0], "unreached/unit": units[shares > 0]}
        return answer

    def _of_moments(self, index: int, moments: Moments) -> Arrays:
        found, squares = dict[str, np.ndarray](), self._by_unit(index, moments.squares)
        for name, means in self._by_unit(index, moments.mean).items():
            within, between = squares[name].mean(-1) / moments.count, means.var(-1, ddof=1)
            found |= {f"mean/{name}": means.mean(-1), f"variance/{name}": within + between}
            found[f"r_hat/{name}"] = np.sqrt(1 + between / (within + 1e-300))
        return found

    def _climbed(self, tiles: Tiles, starts: np.ndarray, points: np.ndarray, most: int) -> Any:
        bare = replace(tiles, arrays={n: one for n, one in tiles.arrays.items() if n != "state"})
        given = starts, self._prepared(points), bare, most
        return jax.tree.map(np.asarray, peaks_from(*given, is_gaussian=self._term.is_gaussian))

    def _prepared(self, points: np.ndarray) -> Any:
        return self._density.prepared(points)[1][TERM]

    def _numbers(self, index: int) -> Arrays:
        return {name: units[units >= 0] for name, units in self._units(index).items()}

    def _by_unit(self, index: int, values: Any, axes: Json | None = None) -> Arrays:
        """From tiles, which have their units first or else along those `axes`."""
        units = unpack("units", self._units(index))
        return {
            name: np.moveaxis(np.asarray(one), 1 + (axes or {}).get(name, 0), 1)[units[name] >= 0]
            for name, one in values.items()
        }

    def _unit_of_groups(self, index: int, tiles: Tiles) -> np.ndarray:
        """By (tile, group): its unit in the site that has the fewest, or −1."""
        units, spaces = unpack("units", self._units(index)), dict(tiles.spaces)
        name = outermost(self._analysis)
        owners = np.asarray(tiles.arrays["owners"][spaces[name]])
        found = np.full((len(owners), tiles.arrays["present"].shape[2] + 1), -1)
        np.put_along_axis(found, owners, units[name], axis=1)
        return found[:, :-1]


def outermost(analysis: Analysis) -> str:
    """The local site whose units name the groups."""
    facts = analysis.description.facts["whole"]
    return min(facts["axes"], key=lambda name: facts["shapes"][name][facts["axes"][name]])


def _rng(asked: Arrays, shard: int) -> np.random.Generator:
    return np.random.default_rng([int(asked["seed"]), shard])


def _set_state(shard: Shard, state: Any) -> None:
    """In place, for the worker that keeps the shard."""
    shard[TERM] = replace(shard[TERM], arrays=shard[TERM].arrays | {"state": jax.device_put(state)})
