"""Only a job's own tasks are let in by its coordinator. All of this is on loopback."""

import sys

import pytest

from shardwise.errors import ShardwiseError
from shardwise.pools import processes

# The first task waits for the second. That one lets two strangers try its place before it joins.
TASK = """
import os, subprocess, sys
from pathlib import Path
from shardwise import runtime
from shardwise.pools import keys, processes

index, port = os.environ["SHARDWISE_TASK"].split()[0], os.environ["JAX_COORDINATOR_PORT"]
PLACE = f"'127.0.0.1:{port}', 2, 1, None, 'deactivate', initialization_timeout=4"
STRANGER = f"import jax; jax.distributed.initialize({PLACE})"
runtime.claim(1, gpus=0)
if index == "1":
    print("MODE", oct(Path(os.environ["JAX_MTLS_KEY_FILE"]).parent.stat().st_mode)[-3:])
    bare = {name: one for name, one in os.environ.items() if not name.startswith("JAX_MTLS")}
    with keys.made_in(None) as other:
        # It trusts the coordinator, and has a key of its own.
        forged = keys.settings(other) | {"JAX_MTLS_CA_FILE": os.environ["JAX_MTLS_CA_FILE"]}
        for given in (bare, bare | forged):
            code = STRANGER + "; print('LET IN', flush=True); import os; os._exit(0)"
            tried = subprocess.run([sys.executable, "-c", code], env=given, capture_output=True)
            print("STRANGER", "let in" if b"LET IN" in tried.stdout else "turned away", flush=True)
with processes.joined(0):
    from jax.experimental.multihost_utils import process_allgather
    print("SUM", int(process_allgather(int(index) + 1).sum()), flush=True)
"""


# The second task gets as far as the collectives, and has no key to show there.
IMPOSTOR = """
import os
from shardwise import runtime
from shardwise.pools import keys, processes

runtime.claim(1, gpus=0)
if os.environ["SHARDWISE_TASK"].startswith("1"):
    keys.proof = lambda _: bytes(32)
try:
    with processes.joined(0):
        print("WENT ON", flush=True)
except Exception as error:
    print(error, flush=True)
    if os.environ["SHARDWISE_TASK"].startswith("0"):
        os._exit(1)
"""


def test_nothing_is_sent_to_a_peer_of_the_collectives_without_the_key(tmp_path, capsys):
    with pytest.raises(ShardwiseError):
        processes.launch([sys.executable, "-c", IMPOSTOR], tasks=2, cores=2, folder=tmp_path)
    output = capsys.readouterr().out
    assert "without the job's key" in output
    assert "WENT ON" not in output


def test_a_client_without_the_key_is_turned_away_and_the_run_goes_on(tmp_path, capsys):
    processes.launch([sys.executable, "-c", TASK], tasks=2, cores=2, folder=tmp_path)
    output = capsys.readouterr().out
    assert output.count("STRANGER turned away") == output.count("SUM 3") == 2
    assert "MODE 700" in output
    assert not any(tmp_path.iterdir())
