"""What we use of other packages that they do not promise to keep. pyproject.toml bounds each.

The executors' use of their plugins, and of Snakemake's count of attempts, is run by the tests of
each scheduler.
"""

import subprocess
import sys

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
