"""Inequalities between parameters, such as `mpp_1 + 5 < mpp_2`. The text is parsed, never run."""

import ast
import operator
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from shardwise.errors import InputError, suggest

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_EXTREMES = {"min": "minimum", "minimum": "minimum", "max": "maximum", "maximum": "maximum"}


def beta_shapes(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Of the Beta distribution with mean `mu_chi` and variance `sigma_chi`."""
    mean = parameters["mu_chi"]
    total = mean * (1 - mean) / parameters["sigma_chi"] - 1
    return {"alpha_chi": mean * total, "beta_chi": (1 - mean) * total}


def with_derived(values: dict[str, Any]) -> dict[str, Any]:
    """All that a constraint may name."""
    return beta_shapes(values) | values if values.keys() >= {"mu_chi", "sigma_chi"} else values


def check(text: str, names: Iterable[str]) -> None:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        if not isinstance(tree, ast.Compare):
            raise ValueError
        with np.errstate(all="ignore"):
            evaluate(tree, dict.fromkeys(names, np.float64(1)))
    except NameError as error:
        name = str(error)
        raise InputError(
            f"The constraint '{text}': the model has no parameter '{name}'. {suggest(name, names)}"
        ) from None
    except (SyntaxError, ValueError, TypeError, RecursionError, OverflowError, MemoryError):
        raise InputError(
            f"The constraint '{text}' is not an inequality of parameters, numbers and + - * / **. "
            "Write it like `mmin + 5 < mmax`."
        ) from None


def value_of(text: str, values: Mapping[str, Any]) -> Any:
    return evaluate(ast.parse(text.strip(), mode="eval").body, values)


def names_in(text: str) -> set[str]:
    """The parameters of an expression. Raises ValueError if it is none, or is an inequality."""

    class Recorder(dict[str, Any]):
        def __contains__(self, name: object) -> bool:
            self[str(name)] = np.float64(1)
            return True

    seen = Recorder()
    try:
        with np.errstate(all="ignore"):
            if np.asarray(value_of(text, seen)).dtype == bool:
                raise ValueError(text)
    except (SyntaxError, TypeError, RecursionError, OverflowError, MemoryError):
        raise ValueError(text) from None
    return set(seen)


def evaluate(node: ast.expr, values: Mapping[str, Any]) -> Any:
    """Raises NameError for a name that `values` lacks, and ValueError for other syntax."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name) | ast.Attribute(attr=name, value=ast.Name(id="np" | "numpy")):
            if name not in values:
                raise NameError(name)
            return values[name]
        case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate(node.operand, values))
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate(node.left, values), evaluate(node.right, values))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[a, b], keywords=[]):
            if name in _EXTREMES:
                pair = evaluate(a, values), evaluate(b, values)
                return getattr((pair[0] + pair[1]).__array_namespace__(), _EXTREMES[name])(*pair)
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            terms = [evaluate(term, values) for term in (node.left, *node.comparators)]
            tests = [_OPERATORS[type(op)](*terms[at : at + 2]) for at, op in enumerate(ops)]
            return reduce(operator.and_, tests)
    raise ValueError(ast.unparse(node))
