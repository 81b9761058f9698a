"""The flow sampler's schedule: explore and tune, train, and only then keep draws."""

from dataclasses import dataclass

import jax
import numpy as np

from shardwise.numerics.devices import Devices
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import fit_mixture
from shardwise.samplers.chain_checks import Chains
from shardwise.samplers.flow import exploration, jumps, local
from shardwise.samplers.flow.programs import Programs
from shardwise.samplers.flow.state import STEPS, State, Trace
from shardwise.samplers.flow.target import Target
from shardwise.samplers.flow.training import Trainer, frame_for

BLOCK = 2 * STEPS
_ACCEPTANCE = {"hmc": 0.75, "mala": 0.57}
_LOCAL_SHARE = 0.4  # of the warm-up, before any global step
_EXPLORING = 0.75  # of that part
_FITS, _FITS_WITHOUT_FLOW = 8, 2
_MIXTURE_POINTS = 2500
_CPU_LANES = 8

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Settings:
    chains: int
    warmup: int
    lanes: int
    """How many chains are computed as one vector."""
    local: str = "hmc"
    most_leapfrogs: int = 32
    explore: bool = True
    """Whether to look for modes far from the start."""


def lanes_for(chains: int, devices: Devices) -> int:
    per_row = -(-chains // devices.count)
    return min(chains, _CPU_LANES) if jax.default_backend() == "cpu" else per_row


class FlowSampler:
    """Each `advance` makes `BLOCK` steps. Every process of a mesh must make the same calls."""

    def __init__(
        self, target: Target, dimension: int, settings: Settings, devices: Devices, seed: int
    ) -> None:
        self.settings, self._seed = settings, seed
        self._blocks = max(-(-settings.warmup // BLOCK), 2)
        self._local_blocks = max(round(_LOCAL_SHARE * self._blocks), 1)
        self._fits = np.unique(
            np.linspace(self._local_blocks, self._blocks, _FITS).astype(int)
        ).tolist()
        self._room = int(np.clip(_MIXTURE_POINTS // (5 * (dimension + 2)), 1, 16))
        self.trainer = Trainer(dimension, devices, max(len(self._fits) - _FITS_WITHOUT_FLOW, 1))
        self.programs = Programs(
            target, self.trainer.flow, devices, settings.chains, settings.lanes
        )

    @property
    def done(self) -> int:
        """Steps so far, counting the warm-up as exactly its stated length."""
        block = int(self._own["block"])
        warm = min(block, self._blocks) * self.settings.warmup // self._blocks
        return warm + max(block - self._blocks, 0) * BLOCK

    def log_density(self, points: np.ndarray) -> np.ndarray:
        programs, size = self.programs, self.settings.chains
        pieces = [points[start : start + size] for start in range(0, len(points), size)]
        found = [
            programs.collect(programs.values(programs.deal(one), None, programs.data))
            for one in pieces
        ]
        return np.concatenate(found)[: len(points)]

    def start(self, points: np.ndarray) -> None:
        """One point for each chain, where the density is finite."""
        (chains, dimension), rng = points.shape, np.random.default_rng([self._seed])
        keys, counts = (
            rng.integers(2**32, size=(chains, 2), dtype=np.uint32),
            np.zeros((chains, 3), int),
        )
        self.state = self.programs.deal(
            State(points, np.zeros(chains), keys, np.full(chains, 0.1), counts, counts)
        )
        spread = np.where(points.std(axis=0) > 0, points.std(axis=0), 1.0)
        self._own: Arrays = {
            "block": np.array(0),
            "warmup_evaluations": np.array(0),
            "root": np.diag(spread),
            "leapfrogs": np.array(1 if self.settings.local == "mala" else 4),
            "starts": points,
            "found": np.zeros((0, dimension)),
            "frame_mean": np.zeros(dimension),
            "frame_root": np.eye(dimension),
            "history": np.zeros((chains, 0, dimension)),
        }
        self._tables: tuple[np.ndarray, ...] = ()
        self._training = self.programs.devices.share(self.trainer.start)
        self._kept: list[Trace] = []
        self._divergences = np.zeros(chains, dtype=int)
        self._place()

    def advance(self) -> None:
        block = int(self._own["block"])
        if block < self._local_blocks:
            first, second = self._local_steps(), self._local_steps()
        else:
            first = self._local_steps()
            self.state, trace = self.programs.jump(self.state, self.proposal, self.programs.data)
            second = self.programs.collect(trace, by_step=True)
        self._own["block"] = np.array(block + 1)
        both = Trace._make(
            [*map(np.hstack, zip(first[:3], second[:3], strict=True)), second.detail]
        )
        if block < self._blocks:
            local_call = STEPS * self._own["leapfrogs"] + 1
            spent = local_call + (local_call if block < self._local_blocks else STEPS)
            self._own["warmup_evaluations"] = self._own["warmup_evaluations"] + spent
            self._adapt(block + 1, first, both.position)
        else:
            self._kept.append(both)
            self._divergences += both.diverging.sum(axis=1)

    def divergences(self, draws: int) -> np.ndarray:
        """Of each chain, among its first `draws`."""
        return (
            self._divergences
            if len(self._kept) * BLOCK <= draws
            else self.chains(draws).diverging.sum(axis=1)
        )

    def chains(self, draws: int) -> Chains:
        whole = Trace(*map(np.hstack, zip(*self._kept[: -(-draws // BLOCK)], strict=True)))
        kept = (part[:, :draws] for part in (whole.position, whole.diverging, whole.log_density))
        return Chains(next(kept), next(kept), next(kept), whole.detail.ravel())

    def evaluations(self, draws: int) -> int:
        """Of the log-density, with or without its gradient, up to that many kept draws."""
        kept = -(-draws // BLOCK) * (STEPS * (self._own["leapfrogs"] + 1) + 1)
        return int(self.settings.chains * (self._own["warmup_evaluations"] + kept))

    def acceptance(self) -> dict[str, float]:
        """Since the last fit."""
        state = self.programs.collect(self.state)
        rates = state.accepted.sum(axis=0) / np.maximum(state.tried.sum(axis=0), 1)
        return dict(zip(("local", "flow", "mixture"), rates.tolist(), strict=True))

    def snapshot(self) -> Arrays:
        groups = {
            "state": self.programs.collect(self.state),
            "training": jax.tree.leaves(self.programs.devices.fetch(self._training)),
            "tables": self._tables,
            "kept": [np.array(parts) for parts in zip(*self._kept, strict=True)],
        }
        return self._own | {
            f"{key}/{i}": leaf for key, group in groups.items() for i, leaf in enumerate(group)
        }

    def restore(self, saved: Arrays) -> None:
        def group(key: str) -> list[np.ndarray]:
            return [leaf for name, leaf in saved.items() if name.startswith(f"{key}/")]

        self._own = {name: saved[name] for name in self._own}
        self.state, self._tables = (
            self.programs.deal(State(*group("state"))),
            tuple(group("tables")),
        )
        training = jax.tree.unflatten(jax.tree.structure(self._training), group("training"))
        self._training = self.programs.devices.share(training)
        self._kept = [Trace(*parts) for parts in zip(*group("kept"), strict=True)]
        self._divergences = sum(
            (one.diverging.sum(axis=1) for one in self._kept), self._divergences
        )
        self._place()

    def _local_steps(self) -> Trace:
        self.state, trace = self.programs.local(self.state, self.tuning, self.programs.data)
        return self.programs.collect(trace, by_step=True)

    def _place(self) -> None:
        """Put on the devices what all chains share."""
        own, share = self._own, self.programs.devices.share
        gain = 0.0 if own["block"] >= self._blocks else 1.0 if own["block"] < 2 else 0.3
        numbers = np.array(gain), np.array(_ACCEPTANCE[self.settings.local])
        self.tuning = share(local.Tuning(own["root"], own["leapfrogs"], *numbers))
        self.proposal = (
            jumps.Proposal(self._training[0], *share(self._tables)) if self._tables else None
        )

    def _adapt(self, blocks: int, moves: Trace, runs: np.ndarray) -> None:
        """After so many `blocks` of the warm-up, of which the last made `runs` of positions."""
        own, state = self._own, self.programs.collect(self.state)
        rng = np.random.default_rng([self._seed, blocks])
        last_restart = int(_EXPLORING * self._local_blocks) * self.settings.explore
        exploring = 2 <= blocks <= last_restart
        steady = np.arange(len(runs)) % 2 == 0 if exploring else np.ones(len(runs), dtype=bool)
        state = self._tune(blocks, state, moves, steady)
        sound = exploration.are_sound(state.log_density, runs, np.median(state.log_density[steady]))
        if exploring:
            own["found"] = np.concatenate([own["found"], state.position[sound & ~steady]])
            kept, count = state.position[steady], int(np.sum(~steady))
            known = np.concatenate([own["found"], kept])
            if blocks < last_restart:
                state.position[~steady] = exploration.restarts(
                    rng, own["starts"], known, own["root"], count
                )
            else:
                state.position[~steady] = exploration.most_apart(known, kept, own["root"], count)
            state.step_size[~steady] = np.median(state.step_size[steady])
        if blocks == self._local_blocks and sound.any():  # before the stuck ones are learned
            source = np.where(
                sound, np.arange(len(sound)), rng.choice(np.flatnonzero(sound), len(sound))
            )
            state, runs = (
                jax.tree.map(lambda x: x[source], state)._replace(key=state.key),
                runs[source],
            )
        if blocks >= self._local_blocks:
            longest = max(BLOCK, 2 * BLOCK * (blocks - self._local_blocks + 1) // 3)
            own["history"] = np.hstack([own["history"], runs])[:, -longest:]
        if blocks in self._fits:
            self._fit(rng, self._fits.index(blocks))
            state = state._replace(accepted=0 * state.accepted, tried=0 * state.tried)
        self.state = self.programs.deal(state)
        self._place()

    def _tune(self, blocks: int, state: State, moves: Trace, steady: np.ndarray) -> State:
        own, step_size = self._own, state.step_size
        if blocks < 0.8 * self._blocks:  # step sizes then have time to settle
            root = local.fit_root(moves.position[steady], moves.detail[steady], own["root"])
            stretch = np.exp(np.linalg.slogdet(np.linalg.solve(own["root"], root))[1] / len(root))
            own["root"], step_size = root, step_size / stretch
        typical = float(np.median(step_size[steady]))
        if self.settings.local == "hmc":  # a quarter of a Gaussian's period
            most = max(self.settings.most_leapfrogs, 2)
            own["leapfrogs"] = np.array(int(np.clip(np.ceil(1.5 / typical), 2, most)))
        return state._replace(
            step_size=np.full(len(steady), typical) if blocks == self._blocks else step_size
        )

    def _fit(self, rng: np.random.Generator, index: int) -> None:
        own, rates = self._own, self.acceptance()
        points = np.concatenate(own["history"])
        some = rng.permutation(len(points))[:_MIXTURE_POINTS]
        mixture = fit_mixture(
            rng, points[some], np.ones(len(some)), np.arange(len(some)) % 5 == 0, self._room
        )
        trained = index - min(_FITS_WITHOUT_FLOW, len(self._fits) - 1)
        if trained <= 0:  # the frame stays as it is once the flow has begun to learn
            frame = frame_for(points[some])
            own["frame_mean"], own["frame_root"] = frame.mean, frame.root
        frame, share = Gaussian(own["frame_mean"], own["frame_root"]), 0.0
        if trained >= 0:
            self._training = self.trainer.train(rng, self._training, frame.whiten(points))
            scores = (np.array([rates["flow"], rates["mixture"]]) + 1e-3) ** 3
            share = float(np.clip(scores[0] / scores.sum(), 0.15, 0.85)) if trained else 0.5
        self._tables = jumps.tables(frame, mixture, share, self._room)
