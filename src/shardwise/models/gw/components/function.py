"""`gw.population`: the whole population as a user's NumPyro function."""

from typing import Any

import numpy as np

from shardwise.io.config import GravitationalWaves
from shardwise.models import loading
from shardwise.models.gw.components.base import Component
from shardwise.models.gw.components.custom import load
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters


class Function(Component):
    has_sites = True

    def __init__(self, settings: GravitationalWaves, key: str, name: str) -> None:
        super().__init__(settings, key, name)
        self.source = name.rpartition(":")[0]
        with loading.users_code(self.source):
            self.function = load(key, name)

    @property
    def labels(self) -> list[str]:
        return [self.key]

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        from numpyro import handlers  # slow to import

        simulated = self.settings.simulate.observed if self.settings.simulate else {}
        with handlers.substitute(data={name: np.array(one) for name, one in simulated.items()}):
            return self.function(dataset, **self.arguments)
