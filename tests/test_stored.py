"""Results that earlier releases stored. Each folder is a short run of `write_regression`."""

from pathlib import Path

import pytest

import shardwise
from benchmarks import harness, truths
from benchmarks.common import moment_errors
from shardwise.results.outcome import scalar_columns

GROUPS = {"posterior", "sample_stats", "consensus", "weighted", "weighted_stats", "restart"}


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_stored_result_opens_whole_and_a_new_run_starts_from_it(release, tmp_path):
    folder = Path(__file__).parent / "stored" / release
    marginals, _ = truths.conjugate_answer(**harness.regression_data())
    old = shardwise.load(folder)
    assert old.summary["versions"]["shardwise"] == release
    assert set(old.draws.children) == GROUPS

    config = harness.write_regression(tmp_path, start_from=str(folder))
    for result in (old, shardwise.run(config, progress=False)):
        assert result.trusted
        errors = moment_errors(scalar_columns(result.posterior), marginals)
        assert max(errors) < 4 / result.summary["ess"] ** 0.5
