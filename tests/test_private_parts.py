"""What we use of other packages that they do not promise to keep. pyproject.toml bounds each."""

import inspect
import logging

import pytest
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.modules import WorkflowModifier
from snakemake.scheduling.job_scheduler import JobScheduler

from shardwise.workflow.queues import htcondor, pbs, slurm


def test_jax_makes_gloo_by_the_factory_that_we_keep_on_loopback():
    from jax._src import xla_bridge
    from jaxlib import _jax

    assert "hostname" in _jax.make_gloo_tcp_collectives.__doc__
    assert "_jax.make_gloo_tcp_collectives(" in inspect.getsource(xla_bridge.make_cpu_client)


def test_snakemake_has_the_logger_the_modifier_and_the_count_of_attempts():
    assert logger is logging.getLogger("snakemake.logging")
    assert callable(WorkflowModifier.is_main_snakefile)
    assert Job.attempt.fset
    assert "job.restart_times > job.attempt - 1" in inspect.getsource(JobScheduler._handle_error)


@pytest.mark.parametrize(
    ("module", "parts"),
    [
        (slurm, "run_uuid slurm_logdir max_array_size _failed_nodes _submitted_job_clusters"),
        (slurm, "get_account_arg get_partition_arg"),
        (htcondor, "_get_base_exec_and_args"),
        (pbs, "write_jobscript"),
    ],
)
def test_the_plugins_have_what_our_executors_build_on(module, parts):
    source = inspect.getsource(module.plugin.Executor)
    assert [part for part in parts.split() if f"self.{part}" not in source] == []
