"""Compare two analyses of the same catalogue."""

import math

from shardwise.models.gw.likelihood.totals import CUT_KEYS
from shardwise.types import Json


def evidence_error(members: dict[str, Json]) -> Json:
    one, other = (summary["config"]["gw"] for summary in members.values())
    notes = [f"Their `gw.{key}` differs." for key in CUT_KEYS if one.get(key) != other.get(key)]
    notes += [f"{name}: {caveat}" for name, own in members.items() for caveat in own["caveats"]]
    sketches = [own["monte_carlo"].get("evidence_sketch") for own in members.values()]
    if None in sketches:  # a result stored by 0.6.0
        error = math.hypot(*(own["log_evidence_monte_carlo_error"] for own in members.values()))
    else:  # much of the error is common to two models, and cancels
        error = math.dist(*sketches)
    return {"monte_carlo_error": error, "note": " ".join(notes)}
