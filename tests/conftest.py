import os
import shutil
from pathlib import Path

import benchmarks  # noqa: F401  (gives this process one core, before NumPy and JAX load)

# isort: split
import filelock
import numpyro  # noqa: F401  (before ArviZ, whose lazy stand-in for it can break `factor`)
import pytest
from hypothesis import settings

from benchmarks import harness
from shardwise import runtime

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# The commands that tests start share this process's compiled programs, and each other's.
harness.ENVIRONMENT["JAX_COMPILATION_CACHE_DIR"] = os.environ["JAX_COMPILATION_CACHE_DIR"]
LONGEST_FIRST = (
    "slurm workflow htcondor structure tutorial models gw_models audit large flow_sampler "
    "gw_products after_fit gw_populations gw staging accuracy calibration gw_variants gw_further"
)


def pytest_collection_modifyitems(items):
    """Each file goes to one worker, so a long one that started last would run alone."""
    rank = {f"test_{name}": index for index, name in enumerate(LONGEST_FIRST.split())}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


@pytest.fixture(scope="session")
def real_data():
    if "SHARDWISE_DATA" not in os.environ:
        pytest.skip("set SHARDWISE_DATA to the folder of real data (docs/benchmarks.md)")
    return Path(os.environ["SHARDWISE_DATA"])


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The folder of one undisturbed run of the regression, in one process. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "reference"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "terminal.txt").exists():
            config = harness.write_regression(folder, products=True)
            status, output = harness.command("run", config, cwd=folder)
            assert status == 0, output
            (folder / "terminal.txt").write_text(output)
    return folder


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Many tests compile outside any analysis, which is where the product makes room."""
    runtime.make_room_to_compile()


@pytest.fixture
def programs_stay(monkeypatch):
    """After enough other tests, a fit would drop the programs that are being counted."""
    runtime.make_room_to_compile()
    monkeypatch.setattr(runtime, "make_room_to_compile", lambda: None)


@pytest.fixture
def finished(reference, tmp_path):
    """A finished analysis that a test may change."""
    return shutil.copytree(reference, tmp_path / "copy", symlinks=True)
