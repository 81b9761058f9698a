"""What leave-one-out adds to a logistic regression: its time and memory as the rows grow.

python -m benchmarks.loo

The exit status is 1 if a process took over 2 GB, or a row's cost rose by half.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import large, large_models, speed
from benchmarks.common import print_header, print_row


def main():
    print_header("rows", "draws", "CPU s for it", "CPU s in all", "peak MB", "effective parameters")
    costs, peaks = [], []
    for rows in (10**5, 10**6):
        case = large.case_of(large_models.logistic, large_models.logistic_data, rows)
        with tempfile.TemporaryDirectory() as scratch:
            config = large.write_case(case, Path(scratch)) | {"loo": True}
            found = speed.of_config(config, Path(scratch), 111)
        own, loo = found["cpu_seconds_by_stage"]["inspect"], found["loo"]
        costs.append(own / rows)
        peaks.append(found["peak_memory_mb"])
        cells = (f"{one:,.0f}" for one in (rows, loo["draws"], own, found["cpu"], peaks[-1]))
        print_row(*cells, f"{loo['p_loo']:.1f}")
    return int(max(peaks) > 2000 or costs[1] > 1.5 * costs[0])


if __name__ == "__main__":
    sys.exit(main())
