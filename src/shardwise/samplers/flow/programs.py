"""The sampler's compiled programs, and how its chains lie on the mesh."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shardwise.numerics.chunks import repeat_last
from shardwise.numerics.devices import DEALT, SHARED, Devices
from shardwise.samplers.flow import jumps, local
from shardwise.samplers.flow.state import State
from shardwise.samplers.flow.target import Target


class Programs:
    """Chains lie in groups of `lanes`, with spare ones to give every row of devices as many.

    Each group is computed on its own, so the draws do not depend on how many devices there are.
    """

    def __init__(
        self,
        target: Target,
        flow: Callable[[jax.Array], Any],
        devices: Devices,
        chains: int,
        lanes: int,
    ) -> None:
        self.devices, self._target, self._flow = devices, target, flow
        self._chains, self._lanes = chains, lanes
        self._groups = -(-chains // (lanes * devices.count)) * devices.count
        self.data = (
            devices.put(target.data, target.data_as) if target.data_as == SHARED else target.data
        )
        self.compile(State(*[devices.sharding(DEALT)] * len(State._fields)))

    def compile(self, shardings: State) -> None:
        """Stating the shardings of the state, in and out, keeps it from ever being moved."""
        self.shardings, dealt = shardings, self.devices.sharding(DEALT)

        def global_steps(density: Any, state: State, proposal: jumps.Proposal) -> Any:
            return jumps.steps(density, self._flow(proposal.weights), state, proposal)

        self.values = self._over_groups(lambda density, points, _: density(points), dealt, dealt)
        self.local = self._over_groups(local.steps, shardings, (shardings, dealt))
        self.jump = self._over_groups(global_steps, shardings, (shardings, dealt))

    def deal(self, tree: Any) -> Any:
        """From a row per chain, in NumPy."""
        rows = repeat_last(tree, self._groups * self._lanes)
        return self.devices.deal(
            jax.tree.map(lambda x: x.reshape(-1, self._lanes, *x.shape[1:]), rows)
        )

    def collect(self, tree: Any, *, by_step: bool = False) -> Any:
        """To a row per chain, in NumPy. A trace is `by_step`."""

        def rows(leaf: np.ndarray) -> np.ndarray:
            leaf = leaf.swapaxes(1, 2) if by_step else leaf
            return leaf.reshape(-1, *leaf.shape[2:])[: self._chains]

        return jax.tree.map(rows, self.devices.fetch(tree))

    def _over_groups(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Any:
        def on_device(own: Any, shared: Any, data: Any) -> Any:
            def density(points: jax.Array) -> jax.Array:
                return self._target.log_density(points, data)

            return jax.lax.map(lambda group: function(density, group, shared), own)

        specs = (SHARED, self._target.data_as)
        mapped = self.devices.manual(on_device, (DEALT, *specs), DEALT)
        return jax.jit(
            mapped, in_shardings=(inputs, *map(self.devices.sharding, specs)), out_shardings=outputs
        )
