"""The comments of the protos. Descriptors lack them, but the generated type stubs keep them as docstrings."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from functools import cache
from importlib.resources import files


def comment_on(name: str) -> str:
    """For a full name, such as berth.v1.WhyRequest.pod. Empty if it has none."""
    return _comments().get(name.removeprefix("berth.v1."), "")


@cache
def _comments() -> dict[str, str]:
    stubs = (file.read_text() for file in files("berth.v1").iterdir() if file.name.endswith(".pyi"))
    classes = (node for stub in stubs for node in ast.parse(stub).body if isinstance(node, ast.ClassDef))
    return {name: " ".join(text.split()) for node in classes for name, text in _docstrings(node) if text}


def _docstrings(node: ast.ClassDef) -> Iterator[tuple[str, str | None]]:
    owner = node.name.removesuffix("Servicer")
    yield owner, ast.get_docstring(node)
    for statement, following in itertools.zip_longest(node.body, node.body[1:]):
        match statement, following:
            case ast.FunctionDef() as function, _:
                yield f"{owner}.{function.name}", ast.get_docstring(function)
            case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                yield f"{owner}.{field}", text
