"""A summary.json in words, for the terminal and for `Result.print_summary`."""

import math

from shardwise.types import Json

_COLUMNS = {"mean": "mean", "sd": "sd", "median": "median", "q05": "5%", "q95": "95%"}
_MOST_ROWS = 300


def verdict(summary: Json, label: str = "") -> list[str]:
    shown = [f"ESS {number(summary['ess'], ',.0f')}"]
    if summary["rounds"] and "least_ess" in summary:
        shown += [f"least ESS {number(summary['least_ess'], ',.0f')}"]
    if "r_hat" in summary:
        shown += [f"R-hat {number(summary['r_hat'], '.3f')}"]
    elif summary["rounds"]:
        shown += [
            f"Pareto k {number(summary['pareto_k'], '.2f')}",
            f"{summary['rounds']} round(s)",
        ]
    if summary["log_evidence"] is not None:
        shown += [
            f"log-evidence {summary['log_evidence']:.3f} +/- {summary['log_evidence_error']:.3f}"
        ]
        if (noise := summary.get("log_evidence_monte_carlo_error")) is not None:
            shown[-1] += f" (sampling) +/- {noise:.2f} (the likelihood's Monte Carlo sums)"
    lines = [f"{label}{'Trusted' if summary['trusted'] else 'NOT TRUSTED'}: {', '.join(shown)}"]
    lines += [f"  ! {caveat}" for caveat in summary.get("caveats", [])]
    lines += [f"  - {reason}" for reason in summary["reasons"]]
    lines += [f"  Note: {note}" for note in summary["notes"]]
    return lines


def comparisons(summary: Json) -> list[str]:
    """Of a batch."""
    lines = []
    for pair in summary.get("bayes_factors", []):
        value = pair["log_bayes_factor"]
        found = (
            pair["note"] if value is None else f"{value:+.2f} +/- {number(pair['error'], '.2f')}"
        )
        lines.append(f"Log Bayes factor of {pair['analysis']} against {pair['against']}: {found}")
        if value is not None and pair["note"]:
            lines.append(f"  ! {pair['note']}")
        if (gain := pair.get("elpd_difference")) is not None:
            found = f"{gain:+.1f} +/- {pair['elpd_error']:.1f}"
            lines.append(f"  Difference in leave-one-out elpd: {found}")
            if pair["loo_note"]:
                lines.append(f"  ! {pair['loo_note']}")
    for name, variant in summary.get("variants", {}).items():
        if shifts := {n: one["shift"] for n, one in variant["parameters"].items()}:
            most = max(shifts, key=lambda parameter: abs(shifts[parameter]))
            moved = f"{name} moves '{most}' the most, by {shifts[most]:+.2f} standard deviations"
            lines.append(f"Beside {variant['of']}, {moved}.")
    return lines


def parameter_table(summary: Json) -> list[str]:
    parameters = summary.get("parameters", {})
    if not parameters:
        return []
    rows = [["", *_COLUMNS.values()]]
    for name, figures in list(parameters.items())[:_MOST_ROWS]:
        rows.append([name, *(_rounded(figures[key], figures["sd"]) for key in _COLUMNS)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    if len(parameters) > _MOST_ROWS:
        lines.append(f"... and {len(parameters) - _MOST_ROWS:,} more, in `result.summary`.")
    return [*lines, ""]


def _rounded(value: float | None, sd: float | None) -> str:
    """To the second digit of the standard deviation."""
    if value is None or not sd:
        return number(value, ".6g")
    last = math.floor(math.log10(sd)) - 1
    if -8 <= last <= 6:
        return f"{value:.{max(-last, 0)}f}"
    first = math.floor(math.log10(max(abs(value), sd)))
    return f"{value:.{min(first - last, 16)}e}"


def number(value: float | None, spec: str) -> str:
    return "unknown" if value is None else format(value, spec)
