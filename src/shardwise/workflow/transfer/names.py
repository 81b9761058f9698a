"""The files in a job's scratch folder, and the paths by which it knows those of the run."""

import json
import os
from pathlib import Path

from shardwise.types import Json

SENT, MIRROR = "sent", "submit-node"
"""Two copies of the submitting machine's tree: as it arrived, and as the job works on it."""
ORDER, LOG, SAVED = "job.json", "job.log", "saved.zip"
REMOVED = "removed.txt"
"""In the archive of saved work: the files that were sent, and that the job has deleted."""
MIRROR_VARIABLE = "SHARDWISE_MIRROR"
EXIT_TO_SAVE = 85
"""Asks the scheduler to fetch the saved work, and to start the job again where it is."""


def under(root: Path, path: Path) -> Path:
    return root / Path(os.path.normpath(path)).relative_to("/")


def as_submitted(content: Json) -> Json:
    """With the user's own paths, if this job works on copies."""
    if MIRROR_VARIABLE not in os.environ:
        return content
    prefix = json.dumps(os.environ[MIRROR_VARIABLE])[1:-1]
    return dict(json.loads(json.dumps(content).replace(prefix, "")))
