"""The mappings that every layer passes on."""

from typing import Any

import numpy as np

type Arrays = dict[str, np.ndarray]
type Json = dict[str, Any]
type Parameters = dict[str, Any]
"""By site, in the model's own terms."""
type Values = dict[str, Any]
"""Arrays of NumPy or of JAX, with an entry per point."""
