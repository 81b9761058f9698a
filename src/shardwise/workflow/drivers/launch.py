"""`python -m snakemake`, which a Ctrl-C ends at once until the input has been checked.

A `KeyboardInterrupt` during an import would give a traceback.
"""

import os
import runpy
import signal

from shardwise.errors import EXIT_FAILED, GO_ON


def end_at_once(*_: object) -> None:
    os.write(2, f"Interrupted. {GO_ON}\n".encode())
    os._exit(EXIT_FAILED)


def hand_over() -> None:
    """From here on Snakemake has jobs to stop."""
    if getattr(signal.getsignal(signal.SIGINT), "__name__", "") == end_at_once.__name__:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, end_at_once)
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
