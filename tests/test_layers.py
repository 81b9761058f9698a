"""Imports point one way, and the engine knows no kind of model."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name

import pytest

import shardwise
from benchmarks.common import ROOT

PACKAGE = ROOT / "src/shardwise"
# Each may import only from the lines above its own.
LAYERS = [
    "errors limits",
    "bundle gpus text runtime storage",
    "config numerics populations records",
    "tables",
    "model",
    "gw numpyro_models samplers pools kinds",
    "refine",
    "report",
    "stages",
    "runs",
    "given_data predict",
    "api job loglike sampling starter",
    "cli",
    "__init__ __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
ENGINE = ["numerics", "model", "samplers", "pools", "refine", "report", "stages", "runs"]


def imports(path):
    """The parts of the package that a file imports anywhere: in functions and for typing too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        names = []
        if isinstance(node, ast.Import):
            names = [one.name for one in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{one.name}" for one in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("shardwise."))


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in set(imports(path)) - {own}:
            if RANK[other] >= RANK[own] or other == "gw":
                wrong.append(f"{path.relative_to(PACKAGE)} imports {other}")
    assert wrong == []


def test_no_module_takes_the_place_of_a_public_name():
    assert not set(shardwise.__all__) & set(RANK)


@pytest.mark.parametrize("part", ENGINE)
def test_the_engine_holds_no_knowledge_of_gravitational_waves(part):
    pattern = r"\bgw\b|injection|max_variance|\bmmax\b|\.facts\b"
    found = [
        path.name for path in (PACKAGE / part).rglob("*.py") if re.search(pattern, path.read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("runs.snakemake runs.execute stages.shard", {"jax", "pandas", "shardwise.gw"}),
        ("gw.model gw.sharding numpyro_models.table tables.deal", {"jax"}),
    ],
)
def test_the_snakefile_and_the_jobs_that_move_data_import_nothing_heavy(modules, unwanted):
    imported = ", ".join(f"shardwise.{one}" for one in modules.split())
    script = f"import sys, {imported}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & set(loaded)
