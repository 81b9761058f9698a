"""Read a bilby prior file. Its lines are Python, which is parsed here and never run."""

import ast
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.config import Prior
from shardwise.io.text import read_text
from shardwise.models.gw.prior.condition_function import changed_arguments
from shardwise.models.gw.prior.constraints import evaluate

_CONSTANTS = {"pi": np.pi, "e": np.exp(1), "inf": np.inf}
# Each class's arguments in bilby's order, and the key of `priors` that takes them in that order.
_CLASSES = {
    "Uniform": (("minimum", "maximum"), "uniform"),
    "LogUniform": (("minimum", "maximum"), "log_uniform"),
    "PowerLaw": (("alpha", "minimum", "maximum"), "power_law"),
    "Gaussian": (("mu", "sigma"), "normal"),
    "Normal": (("mu", "sigma"), "normal"),
    "TruncatedGaussian": (("mu", "sigma", "minimum", "maximum"), "truncated_normal"),
    "TruncatedNormal": (("mu", "sigma", "minimum", "maximum"), "truncated_normal"),
    "DeltaFunction": (("peak",), "fixed"),
    "Constraint": (("minimum", "maximum"), ""),
    "DirichletElement": (("order", "n_dimensions"), ""),
}


@dataclass
class PriorFile:
    priors: dict[str, Prior] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """Priors of parameters that the model lacks. One file often serves several models."""


def read_prior_file(path: Path, wanted: Collection[str], replaced: Collection[str]) -> PriorFile:
    """A conditional prior that the config has `replaced` need not be readable."""
    if path.stat().st_size > limits.MAX_CONFIG_BYTES:
        raise InputError(f"{path}: too large for a prior file, whose limit is 1 MiB.")
    found, seen = PriorFile(), set()
    simplexes: dict[str, dict[str, list[float]]] = {}
    lines = read_text(path).splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip(" \t\xa0\x1a") or line.strip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        name, _, text = (part.strip() for part in line.partition("="))
        if not name.isidentifier() or not text:
            raise InputError(f"{where}: expected a line like `alpha = Uniform(0, 8)`. Correct it.")
        if name in seen:
            raise InputError(f"{where}: '{name}' has a prior already. Keep one.")
        seen.add(name)
        if name not in wanted and "Constraint" not in text:
            found.unused.append(name)
            continue
        if name in replaced and "condition_func" in text:
            continue
        kind, values = _parse(where, text, path.parent)
        if kind == "Constraint":
            low, high = np.clip(values, -1e300, 1e300).tolist()
            found.constraints.append(f"{low} < {name} < {high}")
        elif kind == "DirichletElement":  # flat on the simplex: uniform shares that sum below one
            found.priors[name] = Prior(uniform=(0, 1))
            simplexes.setdefault(name.rstrip("0123456789"), {})[name] = values
        else:
            given = values[0] if len(values) == 1 else values
            found.priors[name] = _validated(where, {_CLASSES[kind][1]: given})
    found.constraints += [_simplex(path, elements) for elements in simplexes.values()]
    return found


def _simplex(path: Path, elements: dict[str, list[float]]) -> str:
    """Only all of a Dirichlet's free elements are flat: fewer have a sloping marginal."""
    count = len(elements)
    if sorted(elements.values()) != [[order, count + 1] for order in range(count)]:
        raise InputError(
            f"{path}: the model uses {count} DirichletElement(s), {', '.join(elements)}, which are "
            f"not a whole set. Give each `n_dimensions={count + 1}`, and each its own `order`, "
            "counting from 0."
        )
    return f"{' + '.join(elements)} < 1"


def _parse(where: str, text: str, folder: Path) -> tuple[str, list[Any]]:
    try:
        node = ast.parse(text, mode="eval").body
        if not isinstance(node, ast.Call):
            return "DeltaFunction", [float(evaluate(node, _CONSTANTS))]
        called = ast.unparse(node.func).rpartition(".")[2]
        kind = called.removeprefix("Conditional")
        if kind not in _CLASSES or (kind != called and _CLASSES[kind][1] in ("", "fixed")):
            raise InputError(
                f"{where}: the prior {called} is not supported. Use one of {', '.join(_CLASSES)}, "
                "or the Conditional form of one that has a range."
            )
        names = _CLASSES[kind][0]
        positional = names if kind == called else ("condition_func",)
        given = dict(zip(positional, node.args, strict=False)) | {
            str(k.arg): k.value for k in node.keywords
        }
        numbers = {name: float(evaluate(given[name], _CONSTANTS)) for name in names}
        if kind == called:
            return kind, list(numbers.values())
        changed = _condition(where, given["condition_func"], folder, numbers)
        return kind, list((numbers | changed).values())
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: the argument {error} is missing. Add it.") from None
    except (SyntaxError, ValueError, NameError, RecursionError, OverflowError, MemoryError):
        raise InputError(
            f"{where}: cannot read `{text[:80]}`. Give a number, or a prior whose arguments are "
            "numbers."
        ) from None


def _condition(
    where: str, function: ast.expr, folder: Path, numbers: dict[str, float]
) -> dict[str, str]:
    try:
        return changed_arguments(ast.unparse(function).strip("'"), folder, numbers)
    except (ValueError, SyntaxError) as error:
        raise InputError(
            f"{where}: cannot read the condition: {error}. Or write this prior under `priors`, "
            "like `mlow_2: {uniform: [3, mlow_1]}`."
        ) from None


def _validated(where: str, content: dict[str, Any]) -> Prior:
    try:
        return Prior(**content)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {problem}. Correct it.") from None
