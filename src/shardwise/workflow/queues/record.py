"""What the scheduler has said about a run's jobs, kept for the terminal and for `status`."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal

from shardwise.errors import DamagedFileError
from shardwise.io import storage
from shardwise.workflow.batch import Batch

_MOST_WARNINGS = 200


class QueueRecord:
    """A job is named by its log. Only the process that holds the run's lock may write.

    Like the files beside it, the record lasts until the next run.
    """

    def __init__(self, batch: Batch) -> None:
        self._output, self._file = batch.output, batch.plans[0].done_file("queue")
        self._lock = threading.Lock()
        try:
            content = storage.read_json(self._file)
        except (OSError, DamagedFileError):
            content = {"jobs": {}, "warnings": []}
        self._jobs: dict[str, list[str]] = content["jobs"]
        self.warnings: list[str] = content["warnings"]

    def reasons(self, state: Literal["waiting", "stopped"]) -> dict[Path, str]:
        return {self._output / log: why for log, (now, why) in self._jobs.items() if now == state}

    def post(self, states: dict[Path, tuple[str, str]]) -> None:
        new = {str(log.relative_to(self._output)): list(one) for log, one in states.items()}
        with self._lock:
            if any(self._jobs.get(log) != one for log, one in new.items()):
                self._jobs |= new
                self._save()

    def collect(self, record: logging.LogRecord) -> bool:
        """A filter for Snakemake's logger, which keeps the warnings of the executor."""
        is_of_executor = "snakemake_executor_plugin" in record.pathname or (
            Path(record.pathname).parent == Path(__file__).parent
        )
        if is_of_executor and record.levelno == logging.WARNING:
            text = " ".join(record.getMessage().split())
            with self._lock:
                if text not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                    self.warnings.append(text)
                    self._save()
        return True

    def _save(self) -> None:
        with suppress(OSError):  # a full disk is reported by the jobs that it stops
            storage.write_json(self._file, {"jobs": self._jobs, "warnings": self.warnings})
