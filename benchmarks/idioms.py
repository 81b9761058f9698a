"""Models as their users write them, each beside NumPyro's NUTS on the same function.

python -m benchmarks.idioms FOLDER ...

Each folder has a config.yaml. The last columns are the differences of all means and standard
deviations in their Monte Carlo errors: the root mean square, which should be 1, and the largest.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import shardwise
from benchmarks import large
from benchmarks.common import print_header, print_row
from shardwise.inference.diagnostics import effective_sizes, worst_r_hat
from shardwise.io.config.loading import load_config
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_columns
from shardwise.models.loading import load_reference


def by_nuts(summary):
    """Its draws by (chain, draw, ...), and its share of divergent steps."""
    recipe, config = summary["prediction"], summary["config"]
    binding = Binding(**recipe["binding"])
    columns = whole_columns(Table(config["data"], recipe["expected"]), binding)
    arguments = binding.arguments(binding.data(np.column_stack(list(columns.values()))))
    kernel = NUTS(load_reference(config["model"]), target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=600, num_samples=3000, progress_bar=False)
    with jax.enable_x64():
        run = partial(mcmc.run, jax.random.key(0), extra_fields=["diverging"])
        try:
            run(**arguments)
        except jax.errors.TracerArrayConversionError:  # it indexes a column by a value of JAX's
            run(**jax.device_put(arguments))
        draws = {name: np.array(mcmc.get_samples()[name])[None] for name in recipe["parameters"]}
    return draws, float(np.mean(mcmc.get_extra_fields()["diverging"]))


def main():
    print_header("model", "trusted", "CPU s", "NUTS: ESS, R-hat, divergent", "means", "sds")
    for folder in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            config = load_config(folder / "config.yaml").model_dump(exclude_unset=True)
            began = time.process_time()
            result = shardwise.run(config | {"output": scratch, "products": False}, progress=False)
            seconds = time.process_time() - began
        draws, divergent = by_nuts(result.summary)
        flat = np.dstack([one.reshape(*one.shape[:2], -1) for one in draws.values()])
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 1e-9]
        peer = f"{effective_sizes(flat).min():,.0f}, {worst_r_hat(flat):.2f}, {divergent:.1%}"
        moments = {name: large.moments(name, one) for name, one in draws.items()}
        verdict = result.trusted or " ".join(result.reasons)
        print_row(
            folder.name,
            verdict,
            f"{seconds:.0f}",
            peer,
            *large.differences(result.posterior, moments),
        )
        jax.clear_caches()


if __name__ == "__main__":
    main()
