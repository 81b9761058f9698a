"""The posterior files of PyCBC inference, in which `mass1` may be in either frame."""

from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.reading import names
from shardwise.types import Arrays

_FLAT_IN_SOURCE_FRAME = {"srcmass1", "srcmass2", "comoving_volume"}
_ISOTROPIC = {"spin1_polar": np.sin, "spin2_polar": np.sin, "inclination": np.sin, "dec": np.cos}
_PRIOR_SPREAD = 0.01  # pooled runs differ by 0.003, as each normalised its own prior numerically


def is_its_file(file: h5py.File) -> bool:
    return isinstance(file.get("samples"), h5py.Group) and "filetype" in file.attrs


def read(path: Path, extra: Collection[str]) -> tuple[Arrays, list[str], bool]:
    """The columns, all labels, and whether the prior is shown to be `source_frame`."""
    with h5py.File(path, "r") as file:
        samples = {label: one[()] for label, one in file["samples"].items()}
        kind, sampled = names.text(file.attrs["filetype"]), file.attrs.get("variable_params", [])
        renamed = {
            names.text(new): names.text(old) for old, new in file.attrs.get("remapped_params", [])
        }
        is_flat = set(map(names.text, sampled)) >= _FLAT_IN_SOURCE_FRAME and _is_flat(samples)
    if kind != "posterior_file":
        raise InputError(
            f"{path}: this is a sampler's own file ({kind}). Make a posterior file of it with "
            "`pycbc_inference_extract_samples`."
        )
    columns = {label: one for label, one in samples.items() if label != "q"}  # which is m₁/m₂
    for label in ("mass1", "mass2"):
        origin = renamed.get(label, label)
        if origin != label and label in columns:
            if "srcmass" not in origin:
                raise InputError(
                    f"{path}: its `{label}` is {origin}, whose frame is unclear. Extract the "
                    "samples again, with source-frame masses named `srcmass1` and `srcmass2`."
                )
            columns[f"src{label}"] = columns.pop(label)
    return names.pick(columns, list(columns), extra), list(samples), is_flat


def _is_flat(samples: Arrays) -> bool:
    """Whether the stored prior density is constant, apart from that of isotropic angles."""
    if not {"logprior", *_ISOTROPIC} <= samples.keys():
        return False
    with np.errstate(all="ignore"):
        angles = sum(np.log(weight(samples[name])) for name, weight in _ISOTROPIC.items())
    return bool(
        np.ptp(samples["logprior"] - samples.get("logjacobian", 0) - angles) < _PRIOR_SPREAD
    )
