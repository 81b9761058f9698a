"""PBS Pro and OpenPBS, through the generic plugin. It needs no job history."""

import re
from typing import Any

import snakemake_executor_plugin_cluster_generic as plugin

from shardwise.workflow.queues.supervisor import NoAnswerError, Seen, Supervisor, call

_LEFT = r"Unknown Job Id (\d+)|(\d+)\S* Job has finished"


class Executor(Supervisor, plugin.Executor):
    def owns(self, job: Any) -> bool:
        """The plugin serves any scheduler. A profile for PBS is one that reads our resources."""
        return "{resources.pbs_" in self.workflow.executor_settings.submit_cmd and super().owns(job)

    def look(self, ids: list[str]) -> dict[str, Seen]:
        answer = call("qstat", "-f", *ids)
        records = re.split(r"(?m)^Job Id: ", answer.stdout.replace("\n\t", ""))[1:]
        listed = {_number(record): _seen(record) for record in records}
        left = {"".join(groups) for groups in re.findall(_LEFT, answer.stderr)}
        if any(_number(one) not in left | listed.keys() for one in ids):
            raise NoAnswerError(" ".join(answer.stderr.split()))
        return {one: listed[_number(one)] for one in ids if _number(one) in listed}

    def remove(self, jobs: list[Any]) -> None:
        call("qdel", *(one.external_jobid for one in jobs))


def _number(job_id: str) -> str:
    """Without the server's name, which PBS spells in several ways."""
    return re.split(r"[.\s]", job_id, maxsplit=1)[0]


def _seen(record: str) -> Seen:
    fields = dict(re.findall(r"(?m)^ +(\w+) = (.*)$", record))
    state, comment = fields.get("job_state"), fields.get("comment", "")
    if state in ("R", "E"):
        return Seen("running")
    if comment.startswith("Can Never Run"):
        advice = "Change `cluster.cores`, `memory_mb`, `minutes` or `partition`"
        return Seen("stuck", f"PBS will never start it ({comment}). {advice}")
    if state == "H" and "s" in fields.get("Hold_Types", ""):  # by the system, after failed starts
        return Seen("stopped", f"PBS holds it: {comment}")
    return Seen("waiting", comment or {"H": "held", "S": "suspended"}.get(state or "", ""))
