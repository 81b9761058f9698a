"""Imports point one way, and inference knows no kind of model, no config and no file."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

import shardwise
from benchmarks.common import ROOT

PACKAGE = ROOT / "src/shardwise"
# Each may import only from those before it.
LAYERS = ["errors", "limits", "types", "runtime", "numerics", "program", "core", "inference", "io"]
LAYERS += ["populations", "models", "pools", "products", "workflow", "api", "cli"]
LAYERS += ["__init__", "__main__"]


def imports(path):
    """All that a file imports: in functions, and for typing too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{one.name}" for one in node.names)


@pytest.fixture(scope="module")
def graph():
    """Each module, with those of ours that it imports."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        return name if name in paths or not name else module_of(name.rpartition(".")[0])

    return {
        name: {
            module_of(one.removeprefix("shardwise."))
            for one in imports(path)
            if one.startswith("shardwise.")
        }
        - {name, ""}
        for name, path in paths.items()
    }


def test_imports_point_one_way(graph):
    def rank(module):
        return LAYERS.index(module.partition(".")[0])

    upward = [(name, one) for name, used in graph.items() for one in used if rank(one) > rank(name)]
    assert upward == []


def test_there_is_no_import_cycle(graph):
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_only_the_gw_packages_import_gw(graph):
    strays = [
        (name, one)
        for name, used in graph.items()
        for one in used
        if one.startswith("models.gw") and "gw" not in name.split(".")
    ]
    assert strays == []


def test_no_module_takes_the_place_of_a_public_name():
    assert not set(shardwise.__all__) & {path.stem for path in PACKAGE.iterdir()}


def test_every_package_that_we_import_is_declared():
    from importlib.metadata import packages_distributions
    from tomllib import loads

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    project = loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {canonicalize_name(Requirement(one).name) for own in listed for one in own}
    used = {name.partition(".")[0] for path in PACKAGE.rglob("*.py") for name in imports(path)}
    providers = packages_distributions()
    assert [
        name
        for name in sorted(used - sys.stdlib_module_names - {"shardwise"})
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [])))
    ] == []


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("workflow.drivers.snakemake workflow.execute", {"jax", "pandas", "shardwise.models.gw"}),
        ("models.gw.model models.gw.likelihood.sharding models.table.model", {"jax"}),
    ],
)
def test_the_snakefile_and_the_jobs_that_move_data_import_nothing_heavy(modules, unwanted):
    imported = ", ".join(f"shardwise.{one}" for one in modules.split())
    script = f"import sys, {imported}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & set(loaded)
