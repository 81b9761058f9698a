"""What the terminal shows: progress by stage, failures, and the closing summary."""

import shutil
import sys
import threading
from contextlib import suppress

from shardwise import folder, resources, storage
from shardwise.errors import EXIT_FAILED, EXIT_TRUSTED, EXIT_UNTRUSTED, ShardwiseError
from shardwise.job import CAUSES
from shardwise.plan import Plan
from shardwise.stages import steps
from shardwise.storage import Json

_NEARLY_FULL = 2**23


def describe(plan: Plan) -> str:
    survey = plan.survey
    return f"{survey['description']}; {survey['dimension']} parameters; {plan.shards} shard(s)"


def outline(plan: Plan) -> str:
    """What a run would do, for `check` and for dry runs."""
    lines = [f"The input is in order: {describe(plan)}."]
    for stage in ["fit"] * plan.has_fits + ["sample", "evaluate"] * plan.has_rounds:
        asked = resources.request(plan, stage)
        lines.append(
            f"  {stage:<9} {plan.shards} job(s){' per round' if stage == 'evaluate' else ''}, each "
            f"asking for {asked.cores} core(s), {asked.memory_mb:,} MB and {asked.minutes} minutes"
        )
    return "\n".join(lines + [f"  Note: {note}" for note in plan.survey["notes"]])


def progress(plan: Plan) -> tuple[list[str], str]:
    """A line for each finished stage and round, and one for what comes next."""
    finished: list[str] = []
    for step in steps.all_steps(plan):
        stage, done = step[0].stage, sum(job.done for job in step)
        in_round = stage in ("propose", "evaluate", "reduce")
        label = f"round {step[0].indices[0] + 1}" if in_round else stage
        counted = f"{done}/{len(step)} shards" if step[0].shard is not None else ""
        if done < len(step):
            doing = f"{stage} {counted}" if in_round else counted or "in progress"
            return finished, f"{label:<9} {doing.strip()}"
        if stage == "reduce":
            finished.append(f"{label:<9} {_round_line(storage.load_meta(step[0].outputs[0]))}")
        elif not in_round:
            finished.append(f"{label:<9} {counted or 'done'}")
    return finished, ""


class Watcher:
    """Prints each stage as it finishes. On a terminal, a last line shows the current one."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._printed = plan, 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        print(describe(self._plan), file=sys.stderr)
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._stop.set()
            self._thread.join()
            self._show(current=False)

    def _watch(self) -> None:
        while not self._stop.wait(1 + self._plan.shards / 100):
            self._show(current=True)

    def _show(self, *, current: bool) -> None:
        with suppress(OSError, ShardwiseError):  # a file can go between listing and reading
            finished, doing = progress(self._plan)
            text = "".join(f"  {line}\n" for line in finished[self._printed :])
            self._printed = max(self._printed, len(finished))
            if sys.stderr.isatty():
                text = f"\r\x1b[K{text}" + (f"  {doing}\r" if current else "")
            print(text, end="", file=sys.stderr, flush=True)


def failures(plan: Plan, *, running: bool) -> tuple[int, list[str]]:
    """An exit status, and a line for each job that failed, with its cause and log."""
    status, lines = EXIT_FAILED, []
    if shutil.disk_usage(plan.output).free < _NEARLY_FULL:  # then even the logs may be cut short
        return status, [f"The disk is full, or nearly so, at {plan.output}. Free some space."]
    for log, last in folder.unfinished_logs(plan.output):
        known = [code for code, prefix in CAUSES.items() if last.startswith(prefix)]
        if known:
            status = max(status, known[0])
            lines.append(f"{log.stem} failed: {last.removeprefix(CAUSES[known[0]])} (log: {log})")
        elif not running:
            lines.append(
                f"{log.stem} was stopped from outside. If it ran out of memory or time, raise "
                f"`cluster.memory_mb` or `cluster.minutes`. (log: {log}; any scheduler's own "
                "messages are under .snakemake)"
            )
    return status, lines


def closing(plan: Plan) -> tuple[int, str]:
    """The exit status and summary of a finished run."""
    summary = storage.read_json(plan.output / "summary.json")
    figures = [f"ESS {_number(summary['ess'], ',.0f')}"]
    if summary["rounds"]:
        figures += [f"Pareto k {_number(summary['pareto_k'], '.2f')}"]
        figures += [f"{summary['rounds']} round(s)"]
    if summary["log_evidence"] is not None:
        figures += [
            f"log-evidence {summary['log_evidence']:.3f} +/- {summary['log_evidence_error']:.3f}"
        ]
    lines = [f"{'Trusted' if summary['trusted'] else 'NOT TRUSTED'}: {', '.join(figures)}"]
    lines += [f"  - {reason}" for reason in summary["reasons"]]
    lines += [f"  Note: {note}" for note in summary["notes"]]
    if summary["warnings"]:
        lines.append(f"  {len(summary['warnings'])} warning(s) are in the report.")
    lines.append(f"Results: {plan.output} ({', '.join(path.name for path in plan.result_files)})")
    return EXIT_TRUSTED if summary["trusted"] else EXIT_UNTRUSTED, "\n".join(lines)


def overview(plan: Plan) -> str:
    running = folder.is_locked(plan.output)
    finished, doing = progress(plan)
    lines = [describe(plan), *(f"  {line}" for line in finished)]
    if not doing:
        return "\n".join([*lines, closing(plan)[1]])
    lines.append(f"  {doing if running else doing.replace('in progress', 'not done')}")
    lines += failures(plan, running=running)[1]
    return "\n".join([*lines, "Running." if running else "Stopped. Run it again to go on."])


def _round_line(meta: Json) -> str:
    return (
        f"{meta['own']['draws']:,} draws, ESS {meta['ess']:,.0f}, "
        f"Pareto k {_number(meta['pareto_k'], '.2f')}"
    )


def _number(value: float | None, spec: str) -> str:
    return "unknown" if value is None else format(value, spec)
