"""Against a mock of PBS's commands, which follows their messages. No real server has been met."""

import re
import subprocess

import pytest

from benchmarks import harness
from benchmarks.common import ROOT


def on_pbs(folder, script):
    server = folder / "server"
    server.mkdir()
    for name in ("qsub", "qstat", "qdel"):
        (server / name).symlink_to(ROOT / "tests/pbs/mock.sh")
    own = {"PBS_MOCK": str(server), "PATH": f"{server}:{harness.ENVIRONMENT['PATH']}"}
    words = ["bash", "-euc", f"{harness.QUEUE_TOOLS}\n{script}\nfinish; exit $status"]
    ended = subprocess.run(
        words, cwd=folder, env=harness.ENVIRONMENT | own, capture_output=True, timeout=2400
    )
    return ended.returncode, ended.stdout.decode(), (server / "calls").read_text().splitlines()


def test_a_job_that_pbs_has_forgotten_is_tried_again(tmp_path, reference):
    harness.write_regression(tmp_path, cluster={"account": "a1", "memory_mb": 1000})
    script = """
        touch server/fate-1 server/late-2
        start --profile pbs
        await '[ -e server/calls ]'
        told "PBS job killed, without job history (mock)" "(it left the queue without finishing)"
    """
    status, output, calls = on_pbs(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(tmp_path / "out", reference / "out")
    assert [" -A a1 " in call for call in calls if call.startswith("qsub")] == [True] * 4
    assert sum("mem=1000mb" in call for call in calls) == 4
    minutes = [int(one) for one in re.findall(r"walltime=(\d+)", " ".join(calls))]
    assert minutes[:3] == [minutes[0], minutes[0], 2 * minutes[0]]  # which was not set
    assert "qstat -f 1.server 2.server" in calls


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("touch server/fate-1 server/down; CHECK_SECONDS=0", "did not answer 60 times in a row"),
        (
            r"echo 'Can Never Run: Insufficient amo\n\tunt of resource: mem' > server/fate-1",
            "PBS will never start it (Can Never Run: Insufficient amount of resource: mem)",
        ),
    ],
)
def test_a_wait_that_cannot_end_is_given_up(fault, told, tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    status, output, calls = on_pbs(tmp_path, f"{fault}; start --profile pbs")
    assert status == 1, output
    assert output.count(told) == 1, output
    assert [call.split()[0] for call in calls if "qstat" not in call] == ["qsub", "qdel"]
