"""Turn the `condition_func` of a bilby prior into expressions. Its source is parsed, never run."""

import ast
import copy
import sys
from pathlib import Path

from shardwise import limits
from shardwise.io.text import read_text


def changed_arguments(name: str, folder: Path, reference: dict[str, float]) -> dict[str, str]:
    """What the function `module.function` returns. Raises ValueError, with the reason."""
    module, _, function = name.rpartition(".")
    definition = _find(module, function, folder)
    first, *_ = (one.arg for one in definition.args.args or [ast.arg("")])
    known: dict[str, ast.expr] = {
        f"{first}[{key!r}]": ast.parse(repr(value), mode="eval").body
        for key, value in reference.items()
    }
    for statement in definition.body:
        match statement:
            case ast.Expr(value=ast.Constant()):
                continue
            case ast.Assign(targets=[ast.Name(id=variable)], value=value):
                known[variable] = _Substitute(known).visit(value)
                continue
            case ast.Return(value=ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords)):
                returned = {str(one.arg): one.value for one in keywords}
            case ast.Return(value=ast.Dict(keys=keys, values=values)):
                names = (str(getattr(key, "value", None)) for key in keys)
                returned = dict(zip(names, values, strict=True))
            case _:
                break
        if returned.keys() <= reference.keys():
            return {key: ast.unparse(_Substitute(known).visit(v)) for key, v in returned.items()}
    raise ValueError(f"{name} does more than return a dict of {', '.join(reference)}")


def _find(module: str, function: str, folder: Path) -> ast.FunctionDef:
    parts = module.split(".")
    roots = [folder, *map(Path, sys.path)] if all(map(str.isidentifier, parts)) else []
    for root in roots:
        place = root.joinpath(*parts)
        for path in (place.with_suffix(".py"), place / "__init__.py"):
            if path.is_file() and path.stat().st_size <= limits.MAX_CONFIG_BYTES:
                for node in reversed(ast.parse(read_text(path)).body):
                    if isinstance(node, ast.FunctionDef) and node.name == function:
                        if node.decorator_list or node.args.defaults:
                            raise ValueError(f"{function} has a decorator or a default argument")
                        return node
                raise ValueError(f"{path} defines no function '{function}'")
    raise ValueError(f"the module '{module}' is neither beside the prior file nor installed")


class _Substitute(ast.NodeTransformer):
    def __init__(self, known: dict[str, ast.expr]) -> None:
        self.known = known

    def visit(self, node: ast.AST) -> ast.expr:
        if isinstance(node, ast.Name | ast.Subscript) and ast.unparse(node) in self.known:
            return copy.copy(self.known[ast.unparse(node)])
        return self.generic_visit(node)  # type: ignore[return-value]
