"""Write the report, the figures and the tables of a finished analysis."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import xarray as xr

from shardwise.io import storage
from shardwise.products import corner, figures, report
from shardwise.products.gw import figures as gw_figures
from shardwise.products.gw import tables
from shardwise.products.gw.popsummary import write_popsummary
from shardwise.products.spreadsheet import write_table
from shardwise.products.stored import Stored
from shardwise.products.style import add_caveats, blank, save_pdf

_FIGURES = {
    "replicates": figures.replicates,
    "distributions": gw_figures.distributions,
    "joint": gw_figures.pairs,
    "predictive": gw_figures.predictive_check,
}
_OF_FITS = ["dataset", "rows", "status", "r_hat", "ess", "divergent_fraction", "message"]


def write(posterior: Path, files: list[Path]) -> None:
    """Each of the `files` is known by its name, such as report.html."""
    with xr.open_datatree(posterior, engine="netcdf4", decode_times=False) as tree:
        writers = _writers(Stored.of(tree, posterior))
        for path in files:
            with storage.atomic(path, shared=True) as scratch:
                writers[path.name](scratch)


def _writers(result: Stored) -> dict[str, Callable[[Path], object]]:
    corners = corner.by_group(result)
    drawn = {one.figure: _FIGURES[one.figure](result) for one in result.sections if one.figure}
    for figure in (*corners.values(), *drawn.values()):
        add_caveats(figure, result.caveats)

    def page(name: str, path: Path) -> None:
        if name == "joint" and name not in drawn and corners:
            save_pdf([blank("No two columns are linked.")], path)
        else:
            save_pdf([drawn[name]] if name in drawn else [], path)

    return {
        "report.html": lambda path: path.write_text(report.render(result, corners, drawn), "utf-8"),
        "corner.pdf": partial(save_pdf, list(corners.values())),
        **{f"{name}.pdf": partial(page, name) for name in _FIGURES},
        "diagnostics.csv": partial(_write_fits, result),
        "events.csv": partial(tables.write_events, result),
        "parameters.csv": partial(tables.write_parameters, result),
        "parameters.tex": partial(tables.write_parameters_latex, result),
        "popsummary.h5": partial(write_popsummary, result),
    }


def _write_fits(result: Stored, path: Path) -> None:
    cells = zip(*(result.groups["diagnostics"][name].values for name in _OF_FITS), strict=True)
    write_table(path, [_OF_FITS, *map(list, cells)])
