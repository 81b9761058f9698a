"""What a sampler needs of its surroundings. These do nothing; the workflow has ones that do."""

from typing import Any

import numpy as np


class Checkpoint:
    def is_due(self) -> bool:
        return False

    def save(self, record: Any) -> None:
        pass

    def load[T](self, kind: type[T]) -> T | None:
        return None


class Progress:
    def say(self, text: str) -> None:
        pass

    def update(self, done: np.ndarray, divergences: np.ndarray, warmup: int, total: int) -> None:
        """With an entry for each chain."""
