"""HTCondor: a held job gives its reason at once, and makes way for another attempt."""

import io
import os
import time
from contextlib import redirect_stderr, suppress
from typing import Any

import htcondor2
import snakemake_executor_plugin_htcondor as plugin
from snakemake_interface_common.exceptions import WorkflowError

from shardwise.workflow.queues.supervisor import NoAnswerError, Seen, Supervisor

_IDLE, _REMOVED, _COMPLETED, _HELD, _SUSPENDED = 1, 3, 4, 5, 7
_HELD_BY_HAND = 1
_ASKED = "ClusterId JobStatus EnteredCurrentStatus HoldReason HoldReasonCode LastRejMatchReason"


class Executor(Supervisor, plugin.Executor):
    def submit(self, jobs: list[Any]) -> None:
        for job in jobs:
            try:
                with redirect_stderr(io.StringIO()):  # where the plugin prints a traceback
                    super().submit([job])
            except WorkflowError as error:
                self.refused([job], str(error))

    def look(self, ids: list[str]) -> dict[str, Seen]:
        try:
            ads = htcondor2.Schedd().query(_among(ids), _ASKED.split())
        except (htcondor2.HTCondorException, RuntimeError) as error:
            raise NoAnswerError(str(error)) from None
        present = (ad for ad in ads if ad["JobStatus"] not in (_REMOVED, _COMPLETED))
        return {str(ad["ClusterId"]): self._seen(ad) for ad in present}

    def remove(self, jobs: list[Any]) -> None:
        with suppress(htcondor2.HTCondorException, RuntimeError):
            ids = [f"{one.external_jobid}.0" for one in jobs]
            htcondor2.Schedd().act(htcondor2.JobAction.Remove, ids)

    def let_go(self, jobs: list[Any]) -> None:
        """One that is held in its last moment would stay in the queue for ever."""
        chosen = _among([str(one.external_jobid) for one in jobs])
        with suppress(htcondor2.HTCondorException, RuntimeError):
            htcondor2.Schedd().edit(chosen, "PeriodicRemove", f"JobStatus == {_HELD}")

    def _seen(self, ad: Any) -> Seen:
        status = ad["JobStatus"]
        if status == _HELD:
            reason = f"HTCondor holds it: {ad.get('HoldReason', 'no reason given').rstrip('. ')}"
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

    def _get_base_exec_and_args(self, job: Any) -> tuple[str, str]:
        """The plugin would run our command without a shell, and drop its quotes."""
        if not self.owns(job):
            return tuple(super()._get_base_exec_and_args(job))
        script = self.get_jobscript(job)
        self.write_jobscript(job, script)
        return job.resources.get("job_wrapper") or "/bin/bash", os.path.relpath(script)


def _among(ids: list[str]) -> str:
    return f"member(ClusterId, {{{','.join(ids)}}})"
