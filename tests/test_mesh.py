"""Chains, training and data split over devices and processes. Each needs a process of its own."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import harness
from benchmarks.common import ROOT
from shardwise.pools import processes

PROBE = [sys.executable, str(ROOT / "tests/mesh_probe.py")]
ROWS = np.random.default_rng(0).normal(size=(1001, 3))


def parsed(output):
    return json.loads(output.partition("RESULT")[2].splitlines()[0])


@pytest.fixture(scope="module")
def on_four():
    return parsed(
        subprocess.check_output([*PROBE, "--cores", "4"], env=harness.ENVIRONMENT, text=True)
    )


def test_a_block_is_one_call_of_one_program_whatever_devices_share_the_chains(on_four):
    calls, compilations = np.transpose(on_four["with_jumps"]["counts"])
    assert np.diff(calls).tolist() == [1] * 9
    # The flow is trained after the fourth block, and first makes jumps in the sixth.
    assert len(set(compilations[:3])) == len(set(compilations[5:])) == 1
    one, four = np.array(on_four["by_rows"])
    assert one.shape == (37, 10, 2)
    assert one.std() > 0.5
    np.testing.assert_array_equal(one, four)


def test_devices_and_processes_give_the_same_weights_value_gradient_and_draws(on_four, capsys):
    processes.launch(PROBE, tasks=2, cores=2)
    x = np.array([0.3, -0.2])
    residuals = ROWS[:, 2] - ROWS[:, :2] @ x
    layouts = [*on_four["split"].items(), ("2", parsed(capsys.readouterr().out))]
    for count, found in layouts:
        assert found["value"] == pytest.approx(-(x @ x + residuals @ residuals) / 2, rel=1e-12)
        assert found["gradient"] == pytest.approx(residuals @ ROWS[:, :2] - x, rel=1e-12)
        assert set(found["bytes_per_device"]) == {-(-1001 // int(count)) * 3 * 8}
        assert np.ptp(found["draws"]) > 0
        assert found["draws"] == layouts[0][1]["draws"]
        assert found["moved"] > 0.1
        np.testing.assert_allclose(found["weights"], layouts[0][1]["weights"], atol=1e-5)
    assert len(layouts[-1][1]["bytes_per_device"]) == 1


def test_nuts_on_split_data_matches_the_closed_form(on_four):
    covariance = np.linalg.inv(np.eye(2) + ROWS[:, :2].T @ ROWS[:, :2])
    sd, found = np.sqrt(np.diag(covariance)), on_four["nuts"]
    error = 4 / found["ess"] ** 0.5
    assert np.abs((found["mean"] - covariance @ ROWS[:, :2].T @ ROWS[:, 2]) / sd).max() < error
    assert found["sd"] == pytest.approx(sd, rel=error)
