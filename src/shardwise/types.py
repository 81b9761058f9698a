"""The two kinds of mapping that every layer passes on."""

from typing import Any

import numpy as np

type Arrays = dict[str, np.ndarray]
type Json = dict[str, Any]
