"""Studies too long for CI. Run each from the checkout: python -m benchmarks.NAME"""

import os
from pathlib import Path

from shardwise import runtime

# For the commands that a study starts, which must not inherit what is set below.
USER_ENVIRONMENT = dict(os.environ)

# What runs in this process gets one core, as a job does. This must precede NumPy and JAX.
runtime.claim(cores=1)
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / "results/compiled")
)
runtime.cache_compilation()
