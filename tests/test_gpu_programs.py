"""The programs that a GPU would get: lowered for CUDA, and run on the CPU. No GPU is needed."""

import jax
import numpy as np
import pytest

from benchmarks.common import mock_catalogue
from shardwise import runtime
from shardwise.inference.hmc.target import Target
from shardwise.io.config.loading import parse_config
from shardwise.models.kinds import model_of
from shardwise.pools import devices, evaluation
from shardwise.pools.worker import LocalPool, Worker
from shardwise.program import chunks
from shardwise.workflow.check import make_plan
from shardwise.workflow.plan import Plan

MB = 2**20


@pytest.fixture
def on_gpu(monkeypatch):
    """Switches to a GPU's programs, with so many bytes for a call."""

    def switch(room):
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(chunks, "_room", lambda: room)
        jax.clear_caches()

    yield switch
    jax.clear_caches()


@pytest.mark.parametrize(
    ("count", "room", "fixed", "size"),
    [(32, 10**5, 0, 32), (300, 10**5, 0, 256), (10**4, 10**5, 0, 2048), (10**4, 700, 0, 512),
     (10**4, 5, 0, 4), (10**4, 100, 90, 8), (32, 0.5, 0, 1)],
)  # fmt: skip
def test_a_call_is_sized_by_its_request_and_by_memory(count, room, fixed, size, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(chunks, "_room", lambda: room * MB)
    wanted = chunks.points_wanted(32, count)
    assert chunks.points_per_call(32, wanted, lambda points: (fixed + points) * MB) == size


@pytest.mark.parametrize("kind", ["population", "table"])
def test_they_lower_for_cuda_fit_in_memory_and_give_the_cpus_values(
    kind, on_gpu, reference, tmp_path, monkeypatch
):
    if kind == "table":
        plan, room = Plan.load(reference / "out"), MB // 32
    else:
        gw = mock_catalogue(4, samples=500, shards=1, priors={"mmin": 2, "mmax": 100})
        gw["gw"] |= {"mass": "truncated_power_law", "spin": "none"}
        plan, room = make_plan(parse_config(gw, tmp_path, "")), 2 * MB
        model_of(plan).split()
    calls, programs = [], []
    x = 0.3 * np.random.default_rng(0).normal(size=(40, plan.description.space.dimension))

    def needed(program, *arguments):
        lowered = program.trace(*arguments).lower(lowering_platforms=("cuda",))
        programs.append((lowered.as_text(), measure(program, *arguments)))
        return programs[-1][1]

    def in_chunks(function, points, size):
        calls.append((size, programs[-1][1]))
        return chunks.in_chunks(function, points, size)

    def evaluated():
        pool = LocalPool(Worker(model_of(plan), 2))
        total = pool.totals(x)[1]
        values = pool.density.log_likelihood(total)["log_likelihood"]
        return pool, values, pool.gradients(x, jax.tree.map(np.ones_like, total))

    with runtime.double_precision():
        _, values, gradients = evaluated()
        on_gpu(room)
        measure = chunks.bytes_needed
        for module in (chunks, devices):
            monkeypatch.setattr(module, "bytes_needed", needed)
        monkeypatch.setattr(evaluation, "in_chunks", in_chunks)
        pool, found, slopes = evaluated()
        of_chains = Target(pool, 40).values(x)["log_likelihood"] if kind == "table" else found
    assert np.isfinite(values).all()
    np.testing.assert_allclose([found, of_chains], [values, values], rtol=0, atol=1e-3)
    assert (
        np.linalg.norm(slopes - gradients, axis=1) < 1e-3 * np.linalg.norm(gradients, axis=1)
    ).all()
    assert max(used for _, used in programs) > room  # so a call had to be made smaller
    assert all(used <= room for _, used in calls) and len(calls) == 2
    if kind == "population":  # a CPU's exponential rounds, and its loops are cut up by barriers
        kernel = next(text for text, _ in programs if "@jit_statistics" in text)
        assert "stablehlo.exponential" in kernel
        assert not any(name in kernel for name in ("round_nearest_even", "optimization_barrier"))
