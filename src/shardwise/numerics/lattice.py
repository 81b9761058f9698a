"""Points that fill the unit cube more evenly than random ones."""

import numpy as np


def even_quantiles(count: int, dimension: int) -> np.ndarray:
    """Multiples of the primes' square roots (Richtmyer). SciPy's sequences are slow to import."""
    numbers = np.arange(2, 20 * dimension + 2)
    primes = [n for n in numbers if np.all(n % numbers[: int(n**0.5) - 1])][:dimension]
    return np.outer(np.arange(1, count + 1), np.sqrt(primes)) % 1
