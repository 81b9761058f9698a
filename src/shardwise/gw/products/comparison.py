"""Compare two analyses of the same catalogue."""

import numpy as np

from shardwise.storage import Json

_CUTS = ("max_variance", "min_event_ess", "min_injection_ess")


def bayes_factor(members: dict[str, Json]) -> Json:
    """Of the first of two summaries against the second, or a note on why there is none."""
    one, other = members.values()
    if differ := [k for k, v in one["data_identity"].items() if v != other["data_identity"][k]]:
        what = "events or their samples" if differ[0] != "injections" else "injections"
        return {"note": f"None: their {what} differ, so the evidence is of other data."}
    for member in members:
        if not members[member]["trusted"] or members[member]["log_evidence"] is None:
            return {"note": f"None: {member} has no evidence that can be trusted."}

    sampling = np.hypot(one["log_evidence_error"], other["log_evidence_error"])
    changes = [
        [half["log_evidence_changes"] for half in s["monte_carlo"]["halves"].values()]
        for s in (one, other)
    ]
    # Much of the error is common to two models, and cancels.
    monte_carlo = np.linalg.norm(np.diff(np.subtract(changes[0], changes[1]), axis=1) / 2)
    cuts = [key for key in _CUTS if one["config"]["gw"][key] != other["config"]["gw"][key]]
    bitten = [
        m
        for m in members
        if any(cut["near"] > 0.1 for cut in members[m]["monte_carlo"]["cuts"].values())
    ]
    notes = [f"Their `gw.{key}` differs." for key in cuts]
    notes += [f"A cut shapes {' and '.join(bitten)}, and counts as zero likelihood."] * bool(bitten)
    return {
        "log_bayes_factor": one["log_evidence"] - other["log_evidence"],
        "error": float(np.hypot(sampling, monte_carlo)),
        "sampling_error": float(sampling),
        "monte_carlo_error": float(monte_carlo),
        "note": " ".join(notes),
    }
