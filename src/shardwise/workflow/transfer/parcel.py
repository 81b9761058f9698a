"""The folder that goes out with a job, and the archive that comes back."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

from shardwise.errors import CAUSES, EXIT_FAILED
from shardwise.io import storage
from shardwise.workflow import graph
from shardwise.workflow.plan import Plan, plan_file
from shardwise.workflow.transfer import environment, inputs
from shardwise.workflow.transfer.names import LOG, MIRROR, ORDER, REMOVED, SAVED, SENT, under

SCRIPT = "job.sh"
_SCRIPT = """\
#!/bin/bash
exec >>{log} 2>&1
touch {saved}
fail() {{ printf '\\n%s\\n' "{cause}on $HOSTNAME, $1"; exit 1; }}
export HOME=$PWD PYTHONNOUSERSITE=1
unset JAX_COMPILATION_CACHE_DIR
{environment}
{before}
"$python" -c 'import shardwise.workflow.transfer.sandbox' ||
  fail "$python cannot run this release of shardwise. Check "'`{key}`.'
exec "$python" -m shardwise.workflow.transfer.sandbox
"""


def prepare(folder: Path, plan: Plan, job: graph.Job, cores: int, before: str) -> list[str]:
    """Fill `folder` with links. Returns what to send from there, beside the script.

    `before` is shell code for the job to run first.
    """
    cluster, own = plan.config.cluster, inputs.of_user(plan, job)
    work = inputs.of_work(plan, job)
    for path in dict.fromkeys([*work, *own]):
        under(folder / SENT, path).parent.mkdir(parents=True, exist_ok=True)
        under(folder / SENT, path).symlink_to(path)
    named = filter(
        None, [plan.config.start_from, *(plan.config.data or []), *(cluster.files or [])]
    )
    order = {
        "output": str(plan.output),
        "plans": [str(path) for path in work if path == plan_file(path.parents[1])],
        "directory": str(Path.cwd()),
        "words": [job.name, f"--gpus={cluster.gpus}", f"--cores={cores}"],
        "names": [*map(str, own), *(n for n in named if under(folder / SENT, Path(n)).exists())],
    }
    storage.write_json(folder / ORDER, order)
    setup, archives = environment.for_job(cluster.environment, folder)
    script = _SCRIPT.format(
        log=LOG,
        saved=SAVED,
        cause=CAUSES[EXIT_FAILED],
        environment=setup,
        before=before and f"{{ {before}\n}} || fail {shlex.quote('`--precommand` failed.')}",
        key="cluster.environment" if cluster.environment else "cluster.container",
    )
    (folder / SCRIPT).write_text(script)
    (folder / SCRIPT).chmod(0o700)
    return [SENT, ORDER, *archives]


def size(folder: Path) -> int:
    """Bytes of the job's input, without the environment."""
    return sum(path.stat().st_size for path in (folder / SENT).rglob("*") if path.is_file())


def receive(folder: Path, plan: Plan, job: graph.Job) -> None:
    """Take over the log and the work that a job has returned to `folder`."""
    if (folder / LOG).exists():
        text = (folder / LOG).read_text(errors="replace")
        if re.search(r"error: .*(No such file or directory| not found).*\s*\Z", text):
            text = f"{text.rstrip()} If it is not among `cluster.files`, the job was not sent it.\n"
        storage.write_text(plan.log_file(job.name), re.sub(rf"/\S*/{MIRROR}(?=/)", "", text))
    unpack(folder / SAVED, plan.work)


def unpack(saved: Path, work: Path) -> None:
    """In the archive's order, so that the file which says that the job is done comes last."""
    if not zipfile.is_zipfile(saved):  # it ended before it could save anything
        return
    with zipfile.ZipFile(saved) as archive:
        for name in archive.read(REMOVED).decode().splitlines():
            _inside(work, name).unlink(missing_ok=True)
        for name in (name for name in archive.namelist() if name != REMOVED):
            with (
                storage.atomic(_inside(work, name)) as scratch,
                archive.open(name) as source,
                scratch.open("wb") as target,
            ):
                shutil.copyfileobj(source, target)


def _inside(work: Path, name: str) -> Path:
    """The node is another's machine, and may write nowhere else."""
    if not re.fullmatch(r"[a-z]+-[0-9a-f]{12}(/\w[\w.-]*)+", name):
        raise zipfile.BadZipFile(f"{name!r} is no file of a stage")
    return work / name
