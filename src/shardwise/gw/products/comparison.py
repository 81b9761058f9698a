"""Compare two analyses of the same catalogue."""

import numpy as np

from shardwise.storage import Json

_CUTS = ("max_variance", "min_event_ess", "min_injection_ess")


def evidence_error(members: dict[str, Json]) -> Json:
    one, other = members.values()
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
    return {"monte_carlo_error": float(monte_carlo), "note": " ".join(notes)}
