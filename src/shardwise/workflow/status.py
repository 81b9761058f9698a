"""What the terminal shows: progress by stage, failures, and the closing summary."""

import shutil
import threading
from collections import Counter
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import TextIO

from shardwise.errors import (
    CAUSES,
    EXIT_FAILED,
    EXIT_TRUSTED,
    EXIT_UNTRUSTED,
    GO_ON,
    INTERRUPTED,
    ShardwiseError,
)
from shardwise.io import storage
from shardwise.io.text import natural_order
from shardwise.types import Json
from shardwise.workflow import folder, gpus, graph, progress, resources, verdict_text
from shardwise.workflow.batch import Batch
from shardwise.workflow.plan import Plan
from shardwise.workflow.queues.record import QueueRecord

_NEARLY_FULL = 2**23


def describe(batch: Batch) -> str:
    return "\n".join(
        f"{_label(batch, plan)}{plan.description.headline}; "
        f"{plan.description.space.dimension} parameters; {plan.shards} shard(s)"
        for plan in batch.plans
    )


def preview(batch: Batch) -> str:
    """What a run would do, for `check` and for dry runs."""
    lines = []
    for plan, description in zip(batch.plans, describe(batch).splitlines(), strict=False):
        lines += [f"The input is in order: {description}.", *_input_lines(plan)]
        for stage in graph.stages(plan, plan.config.cluster.rounds == "queued"):
            if stage not in graph.LOCAL:
                lines.append(f"  {stage:<9} {_request_line(plan, stage)}")
        lines.append(f"  {resources.projection(plan)}")
        notes = [*plan.description.notes, *gpus.notes(plan.config.cluster.gpus)]
        lines += [f"  Note: {note}" for note in notes]
    return "\n".join(lines)


def _request_line(plan: Plan, stage: str) -> str:
    asked = resources.request(plan, stage)
    jobs = f"{plan.shards} job(s)" if stage in graph.BY_SHARD else "1 job"
    if stage in graph.BY_WAVE:
        jobs += " per round"
    if stage == "refine":
        jobs += f" of {asked.tasks} tasks" if asked.tasks > 1 else " on one node"
    each = ", each" if stage in graph.BY_SHARD or asked.tasks > 1 else ","
    return (
        f"{jobs}{each} asking for {asked.cores} core(s), {asked.memory_mb:,} MB and "
        f"{asked.minutes} minutes"
    )


def _input_lines(plan: Plan) -> list[str]:
    """What the model is given, so that a misread column shows before any time is spent."""
    return [
        *(f"  {name}: {line}" for name, line in plan.description.arguments.items()),
        *(f"  Warning: {warning}" for warning in plan.description.warnings),
    ]


def stages_so_far(plan: Plan) -> tuple[list[str], str]:
    """A line for each finished stage and round, and one for what comes next."""
    finished: list[str] = []
    for step in graph.steps(plan, queued=False):
        stage, done = step[0].stage, sum(job.is_done(plan) for job in step)
        notes = takewhile(Path.exists, map(plan.round_note, count())) if stage == "refine" else ()
        for number, note in enumerate(map(storage.read_json, notes), 1):
            finished.append(f"{f'round {number}':<9} {_round_line(note)}")
            if note["warning"]:
                finished.append(f"Warning: {note['warning']}")
        counted = f"{done}/{len(step)} shards" if step[0].shards else ""
        if done < len(step):
            return finished, f"{stage:<9} {counted or 'in progress'}"
        finished.append(f"{stage:<9} {counted or 'done'}")
    return finished, ""


class Watcher:
    """Prints each stage as it finishes. On a terminal, the current one and its chains follow."""

    def __init__(self, batch: Batch, terminal: TextIO) -> None:
        self._batch, self._printed = batch, [0] * len(batch.plans)
        self._warned = 0
        self._terminal, self._screen = terminal, progress.Screen(terminal)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        for plan, line in zip(self._batch.plans, describe(self._batch).splitlines(), strict=False):
            notes = (f"  Note: {note}" for note in plan.description.notes)
            print(line, *_input_lines(plan), *notes, sep="\n", file=self._terminal)
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._stop.set()
            self._thread.join()
            self._show(current=False)

    def stages(self, plan: Plan) -> tuple[list[str], str]:
        return stages_so_far(plan)

    def _watch(self) -> None:
        while not self._stop.wait(1 + sum(plan.shards for plan in self._batch.plans) / 100):
            self._show(current=self._terminal.isatty())

    def _show(self, *, current: bool) -> None:
        queue = QueueRecord(self._batch)
        lasting = [f"  Queue: {warning}" for warning in queue.warnings[self._warned :]]
        self._warned += len(lasting)
        passing: list[str] = []
        for index, plan in enumerate(self._batch.plans):
            with suppress(OSError, ShardwiseError):  # a file can go between listing and reading
                finished, doing = self.stages(plan)
                label = _label(self._batch, plan)
                lasting += [f"  {label}{line}" for line in finished[self._printed[index] :]]
                self._printed[index] = max(self._printed[index], len(finished))
                if current and doing:
                    passing += [f"  {label}{doing}", *_chain_lines(plan)]
        if current:
            passing += _waiting_lines(queue)
        self._screen.show(passing, above=lasting)


def failures(batch: Batch, *, running: bool) -> tuple[int, list[str]]:
    """An exit status, and a line for each job that failed, with its cause and log."""
    status, lines = EXIT_FAILED, []
    if shutil.disk_usage(batch.output).free < _NEARLY_FULL:  # then even the logs may be cut short
        return status, [f"The disk is full, or nearly so, at {batch.output}. Free some space."]
    outputs = dict.fromkeys([*(plan.output for plan in batch.plans), batch.output])
    stopped = QueueRecord(batch).reasons("stopped")
    for reason in dict.fromkeys(stopped.values()):
        first, *alike = (log for log in stopped if stopped[log] == reason)
        more = f", like {len(alike)} more," if alike else ""
        has_run = first.exists() and first.stat().st_size > 0
        lines.append(f"{first.stem}{more} {reason}" + (f" (log: {first})" if has_run else ""))
    logs = (entry for output in outputs for entry in folder.unfinished_logs(output))
    for log, last in (entry for entry in logs if entry[0] not in stopped):
        known = [code for code, prefix in CAUSES.items() if last.startswith(prefix)]
        if known:
            status = max(status, known[0])
            lines.append(f"{log.stem} failed: {last.removeprefix(CAUSES[known[0]])} (log: {log})")
        elif last in (INTERRUPTED, "KeyboardInterrupt"):
            lines.append(f"{log.stem} was interrupted.")
        elif not running:
            lines.append(
                f"{log.stem} was stopped from outside. If it ran out of memory or time, raise "
                f"`cluster.memory_mb` or `cluster.minutes`. (log: {log}; any scheduler's own "
                "messages are under .snakemake)"
            )
    return status, lines


def report_failure(batch: Batch, terminal: TextIO) -> int:
    """Say why a run has stopped. Returns its exit status."""
    status, lines = failures(batch, running=False)
    if len(lines) > 3:
        lines[3:] = [f"{len(lines) - 3} more jobs failed: see `shardwise status`."]
    if batch.manifest_file.exists():  # only the products failed
        lines.insert(0, closing(batch)[1])
    print(*lines, GO_ON, sep="\n", file=terminal)
    return status


def closing(batch: Batch) -> tuple[int, str]:
    """The exit status and summary of a finished run."""
    lines = [
        line for plan in batch.plans for line in verdict_lines(plan.output, _label(batch, plan))
    ]
    summary = storage.read_json(batch.output / "summary.json")
    lines += verdict_text.comparisons(summary)
    if not summary["trusted"]:
        lines.append("The manual explains each reason and its remedy, in docs/untrusted.md.")
    files = [*batch.result_files, *batch.product_files]
    names = [path.name for path in files if path.parent == batch.output and path.exists()]
    lines.append(f"Results: {batch.output} ({', '.join(names)})")
    return EXIT_TRUSTED if summary["trusted"] else EXIT_UNTRUSTED, "\n".join(lines)


def overview(batch: Batch, change: str = "") -> str:
    """`change` is what makes the stored work stale."""
    running, lines = folder.is_locked(batch.output), [describe(batch)]
    for plan in batch.plans:
        finished, doing = stages_so_far(plan)
        doing = doing if running else doing.replace("in progress", "not done")
        lines += [f"  {_label(batch, plan)}{line}" for line in [*finished, doing] if line]
        lines += _chain_lines(plan)
    if change:
        return "\n".join([*lines, f"STALE: {change} Run it again."])
    if batch.manifest_file.exists():
        lines.append(closing(batch)[1])
        if batch.missing_products:
            lines += failures(batch, running=running)[1]
            state = "are being written" if running else "are missing. Run it again to write them"
            lines.append(f"Products {state}.")
        return "\n".join(lines)
    queue = QueueRecord(batch)
    if running:
        lines += _waiting_lines(queue)
    lines += [f"  Queue: {one}" for one in queue.warnings]
    lines += failures(batch, running=running)[1]
    return "\n".join([*lines, "Running." if running else "Stopped. Run it again to go on."])


def verdict_lines(output: Path, label: str = "") -> list[str]:
    summary = storage.read_json(output / "summary.json")
    lines = verdict_text.verdict(summary, label)
    if summary["warnings"]:
        place = "the report" if (output / "report.html").exists() else "summary.json"
        lines.append(f"  {len(summary['warnings'])} warning(s) are in {place}.")
    return lines


def _waiting_lines(queue: QueueRecord) -> list[str]:
    return [
        f"    {jobs} job(s) waiting in the queue{f': {reason}' if reason else ''}"
        for reason, jobs in Counter(queue.reasons("waiting").values()).items()
    ]


def _chain_lines(plan: Plan) -> list[str]:
    """Of the jobs that are sampling now, or were when they stopped."""
    lines = []
    for path in sorted(
        plan.output.glob("logs/*.progress"), key=lambda path: natural_order(path.stem)
    ):
        with suppress(OSError, ShardwiseError):
            lines += [f"    {path.stem} {line}" for line in progress.lines(storage.read_json(path))]
    return lines


def _label(batch: Batch, plan: Plan) -> str:
    return f"{plan.output.name}: " if batch.is_compared else ""


def _round_line(meta: Json) -> str:
    name, key = ("R-hat", "r_hat") if "r_hat" in meta else ("Pareto k", "pareto_k")
    return (
        f"{meta['draws']:,} draws, ESS {meta['ess']:,.0f}, least ESS {meta['least_ess']:,.0f}, "
        f"{name} {verdict_text.number(meta[key], '.2f')}"
    )
