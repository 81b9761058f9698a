"""HTCondor, with a shared disk or by file transfer. A held job makes way for another attempt."""

import math
import re
import shutil
import tempfile
import time
import zipfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import htcondor2
import snakemake_executor_plugin_htcondor as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from shardwise.errors import explain
from shardwise.workflow.queues.supervisor import NoAnswerError, Seen, Supervisor
from shardwise.workflow.transfer import environment, names, parcel

_IDLE, _REMOVED, _COMPLETED, _HELD, _SUSPENDED = 1, 3, 4, 5, 7
_HELD_BY_HAND = 1
_HELD_WITHOUT_DISK = 6, 7, 8, 14  # it could not start, open a file, or enter its folder
_ASKED = "ClusterId JobStatus EnteredCurrentStatus HoldReason HoldReasonCode LastRejMatchReason"
_ASKED += " LastRemoteHost"
_FAILURES = htcondor2.HTCondorException, RuntimeError
_EVENTS = "events.log"
# The resources that the plugin takes for submit commands of the same name.
_COMMANDS = (
    "getenv environment universe container_image requirements rank request_disk request_gpus "
    "require_gpus gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime cuda_version "
    "allowed_execute_duration allowed_job_duration max_retries retry_until"
)
_IN_MB = {
    "htcondor_request_mem_mb": "request_memory",
    "htcondor_request_disk_mb": "request_disk",
    "htcondor_gpus_min_mem_mb": "gpus_minimum_memory",
}
_OF_THIS_MACHINE = r"PATH|HOME|PYTHON.*|LD_LIBRARY_PATH|CONDA.*"
_SPARE_MB = 1000


class Executor(Supervisor, plugin.Executor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        self._parcels: dict[Any, tuple[int, Path]] = {}
        """Of each job that is away: its number in the queue, and its folder."""
        self._blind: set[str] = set()
        """Nodes that claim to have the disk, and could not start a job from it."""
        super().__init__(workflow, logger)

    def submit(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
            is_sent = self.watched[job].plan.config.cluster.sends_files
            try:
                folder = Path(tempfile.mkdtemp(prefix=f"{job.name}-", dir=self.tmpdir))
                given = _from_resources(job)
                own = (self._by_transfer if is_sent else self._on_shared_disk)(job, folder, given)
                description = htcondor2.Submit(given | own)
                description.issue_credentials()
                number = htcondor2.Schedd().submit(description).cluster()
            except (*_FAILURES, OSError, ValueError) as error:
                self.refused([job], str(error))
                continue
            if is_sent:
                self._parcels[job] = number, folder
            self.logger.info(f"Job {job.jobid} has been submitted as HTCondor cluster {number}.")
            self.report_job_submission(SubmittedJobInfo(job, str(number)))

    def look(self, ids: list[str]) -> dict[str, Seen]:
        try:
            ads = htcondor2.Schedd().query(_among(ids), _ASKED.split())
        except _FAILURES as error:
            raise NoAnswerError(str(error)) from None
        present = (ad for ad in ads if ad["JobStatus"] not in (_REMOVED, _COMPLETED))
        return {str(ad["ClusterId"]): self._seen(ad) for ad in present}

    def collect(self) -> None:
        for job, (_, folder) in list(self._parcels.items()):
            if (folder / names.LOG).exists() and _has_ended(folder / _EVENTS):
                self._receive(job, folder)

    def remove(self, jobs: list[Any]) -> None:
        self._rescue([one.job for one in jobs])
        with suppress(*_FAILURES):
            ids = [f"{one.external_jobid}.0" for one in jobs]
            htcondor2.Schedd().act(htcondor2.JobAction.Remove, ids)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._rescue(list(self._parcels))
        super().cancel_jobs(active_jobs)

    def let_go(self, jobs: list[Any]) -> None:
        """One that is held in its last moment would stay in the queue for ever."""
        chosen = _among([str(one.external_jobid) for one in jobs])
        with suppress(*_FAILURES):
            htcondor2.Schedd().edit(chosen, "PeriodicRemove", f"JobStatus == {_HELD}")

    def _on_shared_disk(self, job: Any, folder: Path, given: dict[str, str]) -> dict[str, str]:
        script = folder / parcel.SCRIPT
        self.write_jobscript(job, str(script))
        logs = Path(self.workflow.executor_settings.jobdir, job.name)
        logs.mkdir(parents=True, exist_ok=True)
        needs = [given.get("requirements"), *self._has_disk]
        needs += [f'TARGET.Machine =!= "{node}"' for node in sorted(self._blind)]
        return {
            "executable": job.resources.get("job_wrapper") or "/bin/bash",
            "arguments": str(script.relative_to(Path.cwd())),
            "should_transfer_files": "NO",
            "requirements": " && ".join(f"({one})" for one in needs if one),
            "request_disk": given.get("request_disk", f"{_SPARE_MB}MB"),
            "log": str(logs.parent / _EVENTS),
        } | dict.fromkeys(["output", "error"], str(logs / "$(ClusterId).log"))

    @cached_property
    def _has_disk(self) -> list[str]:
        """LIGO's nodes keep their domain without the home folders, and say which mount those."""
        needs = ["TARGET.FileSystemDomain == MY.FileSystemDomain"]
        with suppress(*_FAILURES):
            nodes = htcondor2.AdType.Startd, "EPNFS =!= undefined", ["Name"]
            needs += ["TARGET.EPNFS =?= True"] if htcondor2.Collector().query(*nodes) else []
        return needs

    def _by_transfer(self, job: Any, folder: Path, given: dict[str, str]) -> dict[str, str]:
        plan, ours = self.watched[job].plan, self.watched[job].job
        cluster = plan.config.cluster
        sent = parcel.prepare(folder, plan, ours, job.threads, " && ".join(self.preamble()))
        # What a job saves is there twice, once it is packed. It is seldom more than its memory.
        needed = (parcel.size(folder) + environment.bytes_on_node(cluster.environment)) / 2**20
        needed += _SPARE_MB + 2 * job.resources["mem_mb"]
        variables = re.findall(r"[^\s,]+", given.get("getenv", ""))
        own = {
            "initialdir": str(folder),
            "executable": str(folder / parcel.SCRIPT),
            "log": _EVENTS,
            "getenv": ",".join(n for n in variables if not re.fullmatch(_OF_THIS_MACHINE, n)),
            "request_disk": given.get("request_disk", f"{math.ceil(needed)}MB"),
            "should_transfer_files": "YES",
            "transfer_input_files": ",".join(sent),
            "transfer_output_files": f"{names.SAVED},{names.LOG}",
            "when_to_transfer_output": "ON_EXIT_OR_EVICT",
            "checkpoint_exit_code": str(names.EXIT_TO_SAVE),
        }
        if cluster.container:
            own |= {"universe": "container", "container_image": cluster.container}
        return own

    def _rescue(self, jobs: list[Any]) -> None:
        """What an evicted job had saved lies in the spool, and would leave the queue with it."""
        for job in jobs:
            if found := self._parcels.get(job):
                place = str(found[0] % 10_000), "0", f"cluster{found[0]}.proc0.subproc0"
                self._receive(job, Path(htcondor2.param["SPOOL"], *place))

    def _receive(self, job: Any, source: Path) -> None:
        if not (found := self._parcels.pop(job, None)):  # another thread was first
            return
        watched = self.watched[job]
        try:
            parcel.receive(source, watched.plan, watched.job)
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            self.logger.warning(f"The work of {watched.job.name} is lost: {explain(error)[1]}")
        shutil.rmtree(found[1], ignore_errors=True)

    def _seen(self, ad: Any) -> Seen:
        status = ad["JobStatus"]
        if status == _HELD:
            reason = f"HTCondor holds it: {ad.get('HoldReason', 'no reason given').rstrip('. ')}"
            is_sent = ad["ClusterId"] in [number for number, _ in list(self._parcels.values())]
            if ad.get("HoldReasonCode") in _HELD_WITHOUT_DISK and not is_sent:
                self._blind.add(ad.get("LastRemoteHost", "").rpartition("@")[2])
                reason += ". If the nodes cannot see your files, set `cluster.environment`"
            waited = time.time() - ad["EnteredCurrentStatus"]
            patience = self.workflow.executor_settings.held_timeout or 0
            is_over = "memory" in reason.lower() or waited >= patience
            is_meant = ad.get("HoldReasonCode") == _HELD_BY_HAND
            return Seen("stopped" if is_over and not is_meant else "waiting", reason)
        if status == _IDLE:
            refusal = ad.get("LastRejMatchReason", "").strip()
            hint = f"{refusal} (see `condor_q -better-analyze {ad['ClusterId']}`)"
            return Seen("waiting", hint if refusal else "")
        return Seen("waiting", "suspended") if status == _SUSPENDED else Seen("running")


def _from_resources(job: Any) -> dict[str, str]:
    given = {"request_cpus": str(job.threads), "batch_name": f"{job.name}-{job.jobid}"}
    resources = {name: one for name, one in job.resources.items() if one is not None}
    given |= {name: str(resources[name]) for name in _COMMANDS.split() if name in resources}
    for name, value in resources.items():
        if name in _IN_MB:
            given[_IN_MB[name]] = f"{value}MB"
        elif name.startswith("classad_"):
            text = f'"{value}"' if isinstance(value, str) else str(value)
            given[f"MY.{name.removeprefix('classad_')}"] = text
        elif name.startswith("htcondor_submit_"):
            given[name.removeprefix("htcondor_submit_").replace("__", ".")] = str(value)
    return given


def _has_ended(events: Path) -> bool:
    """Once its files have arrived whole."""
    with suppress(*_FAILURES), htcondor2.JobEventLog(str(events)) as log:
        return any(one.type == htcondor2.JobEventType.JOB_TERMINATED for one in log.events(0))
    return False


def _among(ids: list[str]) -> str:
    return f"member(ClusterId, {{{','.join(ids)}}})"
