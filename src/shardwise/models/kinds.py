"""The kinds of model. They are named here, not imported, so the engine depends on none of them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from shardwise.io.config import Config
from shardwise.models.analysis import Analysis
from shardwise.types import Json

if TYPE_CHECKING:
    from shardwise.models.base import Model
    from shardwise.models.mocks import Mocks
    from shardwise.models.variants import Variant

_CLASSES = {
    "table": "shardwise.models.table.model:TableModel",
    "whole": "shardwise.models.table.whole.model:WholeModel",
    "population": "shardwise.models.table.population.model:PopulationModel",
    "gw": "shardwise.models.gw.model:GWModel",
}
_MOCKS = {
    "table": "shardwise.models.table.mocks:TableMocks",
    "gw": "shardwise.models.gw.simulation.mocks:CatalogueMocks",
}
_VARIANTS = {"gw": "shardwise.models.gw.variants:CatalogueVariant"}
_FIGURES = [f"{name}.pdf" for name in ("distributions", "joint", "predictive", "corner")]
_GW_PRODUCTS = ["events.csv", "parameters.csv", "parameters.tex", "popsummary.h5", *_FIGURES]


def product_names(config: Json) -> list[str]:
    """The files that are made from a posterior, by its config as any release has stored it."""
    if config.get("mode") == "each":
        return ["report.html", "diagnostics.csv"]
    return ["report.html", *_GW_PRODUCTS] if config.get("gw") else ["report.html"]


def kind_of(config: Config) -> str:
    return "gw" if config.gw else "population" if config.population else "table"


def model_class(kind: str) -> "type[Model]":
    return resolve_name(_CLASSES[kind])


def model_of(analysis: Analysis) -> "Model":
    return model_class(analysis.description.kind or analysis.kind)(analysis)


def mocks_of(analysis: Analysis) -> "Mocks":
    return resolve_name(_MOCKS[analysis.kind])(analysis)


def variant_of(base: Analysis, own: Analysis) -> "Variant | None":
    """If their kind has variants."""
    is_known = base.kind == own.kind and own.kind in _VARIANTS
    return resolve_name(_VARIANTS[own.kind])(base, own) if is_known else None
