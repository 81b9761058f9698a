"""What we use of other packages that they do not promise to keep. pyproject.toml bounds each.

The executors' use of Snakemake's registry and count of attempts is run by each scheduler's tests.
"""

import importlib
import inspect
import re
import subprocess
import sys

import pytest
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from shardwise.workflow.queues import supervisor

SCRIPT = """
import jax, socket
from jaxlib import _jax

made, factory = [], _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = lambda **given: made.append(1) or factory(
    **given | {"hostname": "127.0.0.1"}
)
with socket.create_server(("127.0.0.1", 0)) as free:
    address = "127.0.0.1:%d" % free.getsockname()[1]
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
jax.devices("cpu")
print(len(made))
"""


def test_jax_makes_gloo_by_the_factory_that_we_keep_on_loopback():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], timeout=120).split()[-1] == b"1"


@pytest.mark.filterwarnings("ignore:The environment variable CONDOR_CONFIG")
@pytest.mark.parametrize("name", ["slurm", "htcondor", "pbs"])
def test_our_executors_know_a_plugin_only_by_the_interface_that_all_share(name):
    """So a plugin may change its own helpers in any release."""
    ours = importlib.import_module(f"shardwise.workflow.queues.{name}")
    of_plugin = ours.plugin.Executor
    source = inspect.getsource(of_plugin)
    particular = {*vars(of_plugin), *re.findall(r"self\.(\w+)(?::.*)? =", source)}
    particular -= {*dir(RemoteExecutor), "workflow", "logger"}
    text = inspect.getsource(ours) + inspect.getsource(supervisor)
    assert particular
    assert not particular & set(re.findall(r"(?:self\.|super\(\)\.|def )(\w+)", text))
    assert set(re.findall(r"\bplugin\.(\w+)", text)) == {"Executor"}
