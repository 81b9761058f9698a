"""Judge the ranks of a calibration's fits, and write its results."""

import re
from collections import Counter

import numpy as np

from shardwise.errors import EXIT_TRUSTED, EXIT_UNTRUSTED
from shardwise.io import storage
from shardwise.models.outcome import Table, listing
from shardwise.numerics import uniformity
from shardwise.products.calibration import probability_plot
from shardwise.products.spreadsheet import write_table
from shardwise.products.style import own_style, save_pdf
from shardwise.types import Arrays, Json
from shardwise.workflow.calibration.study import FEWEST_FITS, Study

FALSE_ALARMS = 0.01
"""How often the ranks of a right analysis are called uneven, at most, for all its parameters."""
_MOST_FAILED = 0.1
_SHOWN, _CAUSES_SHOWN = 20, 3


def conclude(study: Study) -> tuple[int, str]:
    """The exit status, and the text for the terminal."""
    fits = [storage.load_meta(study.plan.calibration_file(index)) for index in range(study.fits)]
    summary = _judged(fits) | {"data": study.plan.description.headline, "key": study.key}
    table, figure, record = study.result_files
    with storage.atomic(table, shared=True) as scratch:
        write_table(scratch, _table(fits, list(summary["parameters"])))
    with storage.atomic(figure, shared=True) as scratch, own_style():
        symbols = study.plan.description.symbols
        save_pdf([probability_plot(_ranks(fits), summary, symbols)], scratch)
    storage.write_json(record, summary | {"truths": [one["truth"] for one in fits]}, shared=True)
    names = ", ".join(path.name for path in study.result_files)
    text = "\n".join([*_lines(summary, fits), f"Results: {study.output} ({names})"])
    return EXIT_TRUSTED if summary["calibrated"] else EXIT_UNTRUSTED, text


def _ranks(fits: list[Json]) -> Arrays:
    names = dict.fromkeys(name for one in fits for name in one["ranks"])
    return {n: np.array([one["ranks"][n] for one in fits if n in one["ranks"]]) for n in names}


def _judged(fits: list[Json]) -> Json:
    """Trust depends on the data and not on the truth, so the trusted fits alone are a fair test."""
    ranks, trusted = _ranks(fits), _ranks([one for one in fits if one["trusted"]])
    parameters: Json = {
        name: {
            "p_value": uniformity.p_value(own),
            "p_value_of_trusted": uniformity.p_value(trusted[name]) if name in trusted else None,
            "mean_rank": own.mean(),
            "in_50": np.mean(np.abs(own - 0.5) < 0.25),
            "in_90": np.mean(np.abs(own - 0.5) < 0.45),
        }
        for name, own in ranks.items()
    }
    limit, failed = FALSE_ALARMS / max(len(ranks), 1), sum(not one["ranks"] for one in fits)
    uneven = [name for name, one in parameters.items() if one["p_value"] < limit]
    reasons = [f"The ranks of {listing(uneven)} are not uniform."] if uneven else []
    counts = Counter(one["trusted"] for one in fits if one["ranks"])
    if uneven and counts[False] and counts[True] >= FEWEST_FITS:
        among_trusted = min(one["p_value_of_trusted"] or 0 for one in parameters.values()) >= limit
        reasons[0] += f" Among the trusted fits alone they are{'' if among_trusted else ' not'}."
    if failed > _MOST_FAILED * len(fits):
        reasons.append(f"{failed:,} of the {len(fits):,} fits failed, and so have no ranks.")
    return {
        "calibrated": not reasons,
        "reasons": reasons,
        "fits": {"trusted": counts[True], "untrusted": counts[False], "failed": failed},
        "least_p_value_allowed": limit,
        "parameters": parameters,
        "cpu_seconds": sum(one["cpu_seconds"] for one in fits),
    }


def _table(fits: list[Json], names: list[str]) -> Table:
    own = [f"shardwise_{name}" if name in names else name for name in ("fit", "trusted", "reasons")]
    rows = [
        [index, *map(one["ranks"].get, names), one["trusted"], " ".join(one["reasons"])]
        for index, one in enumerate(fits)
    ]
    return [[own[0], *names, *own[1:]], *rows]


def _lines(summary: Json, fits: list[Json]) -> list[str]:
    worst = sorted(summary["parameters"].items(), key=lambda one: one[1]["p_value"])[:_SHOWN]
    width = max((len(name) for name, _ in worst), default=0)
    lines = [f"{'':{width}}  in the 50% interval  in the 90% interval  p of uniform ranks"]
    lines += [
        f"{name:>{width}}  {one['in_50']:19.0%}  {one['in_90']:19.0%}  {one['p_value']:18.2g}"
        for name, one in worst
    ]
    counts = "{trusted:,} fits are trusted, {untrusted:,} are not, and {failed:,} failed"
    verdict = "Calibrated" if summary["calibrated"] else "NOT CALIBRATED"
    lines.append(f"{verdict}: {counts.format(**summary['fits'])}. All with ranks are counted.")
    lines += [f"  - {reason}" for reason in summary["reasons"]]
    kinds: dict[str, list[int]] = {}
    for index, one in enumerate(fits):
        if one["reasons"]:  # alike if their first words are, but for names and numbers
            kinds.setdefault(re.sub(r"'.*?'|\d", "", one["reasons"][0])[:25], []).append(index)
    for alike in sorted(kinds.values(), key=len, reverse=True)[:_CAUSES_SHOWN]:
        lines.append(f"  {len(alike):,} like fit {alike[0]}: {fits[alike[0]]['reasons'][0]}")
    return lines
