"""Answers of Slurm that the cluster of test_slurm.py does not give, from a mock of its commands."""

import re

import pytest

from benchmarks import harness
from benchmarks.common import ROOT
from shardwise.workflow.queues import slurm

PARTITIONS = """\
PartitionName=long Default=NO MaxTime=2-00:00:00 MaxMemPerNode=2500
PartitionName=main Default=YES MaxTime=00:50:00 MaxMemPerNode=UNLIMITED
"""


@pytest.fixture
def on_slurm(reference, tmp_path):
    def run(fates, enforced="associations", **cluster):
        harness.copy_samples(reference, tmp_path)
        config, server = harness.write_regression(tmp_path, cluster=cluster), tmp_path / "server"
        server.mkdir()
        for name in ("sbatch", "squeue", "sacct", "sacctmgr", "scancel", "scontrol", "sinfo"):
            (server / name).symlink_to(ROOT / "tests/slurm/mock.sh")
        site = {"partitions": PARTITIONS, "memory": "2000\n4000\n"}
        site["config"] = f"AccountingStorageEnforce = {enforced}\n"
        site |= {f"fate-{job}": "\n".join(lines) + "\n" for job, lines in enumerate(fates, 1)}
        for name, text in site.items():
            (server / name).write_text(text)
        path = f"{server}:{harness.ENVIRONMENT['PATH']}"
        flags = ["--profile", "slurm", "--seconds-between-status-checks", 0]
        status, output = harness.command(
            "run", config, *flags, cwd=tmp_path, SLURM_MOCK=str(server), PATH=path
        )
        assert status == 1, output
        return output, re.findall(r"(?m)^sbatch --parsable.*", (server / "calls").read_text())

    return run


def asked(flag, submissions):
    return [int(re.search(rf" {flag} (\d+)", one)[1]) for one in submissions]


def test_reasons_that_pass_are_waited_out_and_retries_stay_within_the_partition(on_slurm):
    waits = ["PENDING|BadConstraints"] * 3 + ["PENDING|InvalidAccount"] * 70
    output, submissions = on_slurm([[*waits, "TIMEOUT|"], ["TIMEOUT|"], ["TIMEOUT|"]], "none")
    assert "given up" not in output
    assert "cluster.account" not in output
    minutes, memory = asked("-t", submissions), asked("--mem", submissions)
    assert minutes == [minutes[0], 2 * minutes[0], 50]
    assert memory == [memory[0], 2 * memory[0], 4000]


def test_a_retry_keeps_what_was_set_and_a_reason_that_lasts_ends_the_run(on_slurm):
    fates = [["OUT_OF_MEMORY|"], ["PENDING|InvalidAccount"]]
    output, submissions = on_slurm(fates, partition="long", minutes=7)
    assert asked("-t", submissions) == [7, 7]
    assert asked("--mem", submissions)[1] == 2500
    assert "was given up: Slurm has long refused to start it (InvalidAccount)" in output


@pytest.mark.parametrize(
    ("state", "answers"),
    [
        ("running", "RUNNING| CONFIGURING| COMPLETING| RESIZING| SIGNALING| STAGE_OUT|"),
        ("stopped", "BOOT_FAIL| DEADLINE| SPECIAL_EXIT|JobHeldUser PENDING|JobHoldMaxRequeue"),
        ("waiting", "SUSPENDED| STOPPED| REQUEUED| REQUEUE_FED| REVOKED| PENDING|JobHeldUser"),
        ("waiting", "PENDING|QOSMaxNodePerUserLimit PENDING|MaxCpuPerAccount PENDING|Reservation"),
        ("waiting", "PENDING|AssocMaxJobsLimit PENDING|PartitionDown PENDING|PartitionNodeLimit"),
        ("stuck", "PENDING|MaxMemPerLimit PENDING|QOSMaxGRESPerJob PENDING|QOSMinCpuNotSatisfied"),
        ("stuck", "RESV_DEL_HOLD|ReservationDeleted PENDING|AssocMaxWallDurationPerJobLimit"),
    ],
)
def test_only_a_reason_that_time_cannot_cure_is_given_up(state, answers):
    """The names are those of Slurm 26.05."""
    table = "\n".join(f"{job}|{one}" for job, one in enumerate(answers.split()))
    assert [one.state for one in slurm._states(table).values()] == [state] * len(answers.split())
