"""The kinds of model. They are named here, not imported, so the engine depends on none of them."""

from importlib import import_module
from typing import TYPE_CHECKING

from shardwise.config import Config
from shardwise.model.plan import Plan

if TYPE_CHECKING:
    from shardwise.model.base import Model

_CLASSES = {
    "table": "shardwise.numpyro_models.table:TableModel",
    "population": "shardwise.numpyro_models.population:PopulationModel",
    "gw": "shardwise.gw.model:GWModel",
}
_FIGURES = [f"{name}.pdf" for name in ("distributions", "joint", "predictive", "corner")]
PRODUCTS = {"gw": ["events.csv", "parameters.csv", "parameters.tex", "popsummary.h5", *_FIGURES]}
"""The result files that a kind adds."""


def kind_of(config: Config) -> str:
    return "gw" if config.gw else "population" if config.population else "table"


def model_class(kind: str) -> "type[Model]":
    module, name = _CLASSES[kind].split(":")
    return getattr(import_module(module), name)


def model_of(plan: Plan) -> "Model":
    return model_class(plan.kind)(plan)
