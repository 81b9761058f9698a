"""The kinds of model. They are named here, not imported, so the engine depends on none of them."""

from importlib import import_module

from shardwise.models.base import Problem
from shardwise.plan import Plan
from shardwise.settings import Config

KINDS = {
    "table": "shardwise.models.table:TableProblem",
    "population": "shardwise.models.population:PopulationProblem",
    "gw": "shardwise.gw.problem:GWProblem",
}


def kind_of(config: Config) -> str:
    return "gw" if config.gw else "population" if config.population else "table"


def problem_class(kind: str) -> type[Problem]:
    module, name = KINDS[kind].split(":")
    return getattr(import_module(module), name)


def problem_of(plan: Plan) -> Problem:
    return problem_class(plan.kind)(plan)
