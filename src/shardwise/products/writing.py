"""Write the report, the figures and the tables of a finished analysis."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from shardwise.io import storage
from shardwise.models.kinds import product_names
from shardwise.products import corner, figures, report
from shardwise.products.gw import figures as gw_figures
from shardwise.products.gw import tables
from shardwise.products.gw.popsummary import write_popsummary
from shardwise.products.spreadsheet import write_table
from shardwise.products.stored import Stored
from shardwise.products.style import add_caveats, blank, own_style, save_pdf

_FIGURES = {
    "replicates": figures.replicates,
    "distributions": gw_figures.distributions,
    "joint": gw_figures.pairs,
    "predictive": gw_figures.predictive_check,
}
_OF_FITS = ["dataset", "rows", "status", "r_hat", "ess", "divergent_fraction", "message"]


def names(posterior: Path) -> list[str]:
    """Of the files that `write` can make from this one."""
    with _opened(posterior) as result:
        return product_names(result.summary["config"])


def write(posterior: Path, files: list[Path]) -> None:
    """Each of the `files` is known by its name. If one fails, the others are still written."""
    with _opened(posterior) as result, own_style(), ExitStack() as each:
        writers = _writers(result)
        for path in files:
            each.callback(_write_one, writers[path.name], path)


@contextmanager
def _opened(posterior: Path) -> Iterator[Stored]:
    with xr.open_datatree(posterior, engine="netcdf4", decode_times=False) as tree:
        yield Stored.of(tree, posterior)


def _write_one(writer: Callable[[Path], object], path: Path) -> None:
    with storage.atomic(path, shared=True) as scratch:
        writer(scratch)


def _writers(result: Stored) -> dict[str, Callable[[Path], object]]:
    shown = [one.figure for one in result.sections if one.figure]

    @cache
    def corners() -> dict[str, Figure]:
        return {n: add_caveats(one, result.caveats) for n, one in corner.by_group(result).items()}

    @cache
    def drawn(name: str) -> Figure:
        return add_caveats(_FIGURES[name](result), result.caveats)

    def pages(name: str) -> list[Figure]:
        if name in shown:
            return [drawn(name)]
        return [blank("No two columns are linked.")] if name == "joint" and shown else []

    def page() -> str:
        return report.render(result, corners(), {name: drawn(name) for name in shown})

    return {
        "report.html": lambda path: path.write_text(page(), "utf-8"),
        "corner.pdf": lambda path: save_pdf(list(corners().values()), path),
        "distributions.pdf": lambda path: save_pdf(pages("distributions"), path),
        "joint.pdf": lambda path: save_pdf(pages("joint"), path),
        "predictive.pdf": lambda path: save_pdf(pages("predictive"), path),
        "diagnostics.csv": partial(_write_fits, result),
        "events.csv": partial(tables.write_events, result),
        "parameters.csv": partial(tables.write_parameters, result),
        "parameters.tex": partial(tables.write_parameters_latex, result),
        "popsummary.h5": partial(write_popsummary, result),
    }


def _write_fits(result: Stored, path: Path) -> None:
    cells = zip(*(result.groups["diagnostics"][name].values for name in _OF_FITS), strict=True)
    write_table(path, [_OF_FITS, *map(list, cells)])
