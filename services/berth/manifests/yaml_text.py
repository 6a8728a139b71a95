"""YAML, read as Kubernetes reads it, and refused at once if it would explode."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from berth.model.errors import BadInput
from berth.model.limits import MAX_ALIASED_VALUES, MAX_NESTING

_CAUSES = {
    b"```": "take the Markdown fence away",
    b"\t": "YAML is indented with spaces, not tabs",
    "\N{NO-BREAK SPACE}".encode(): "there is a no-break space on or just before this line",
}
_TEMPLATE = re.compile(rb"^[^#\n\"']*?(\{\{.*?\}\})", re.MULTILINE)


class _Loader(yaml.CSafeLoader):
    """Dates and `=` stay text, and so does every key."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":timestamp", ":value"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = "tag:yaml.org,2002:str" if isinstance(key, yaml.ScalarNode) else key.tag
        return super().construct_mapping(node, deep)


def yaml_documents(data: bytes) -> Iterator[bytes]:
    try:
        _check_size(data)
        for document in yaml.load_all(data, _Loader):
            if document is not None:
                yield msgspec.json.encode(document)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if template := _TEMPLATE.search(data):
            line = data.count(b"\n", 0, template.start(1)) + 1
            problem = f"{template[1].decode()[:60]} is a template that was not rendered; use `helm template`"
            raise BadInput(problem, f"line {line}") from None
        # The error's own text would quote the line, which may hold a secret.
        problem = f"not valid YAML: {getattr(error, 'problem', None) or getattr(error, 'reason', '')}"
        nearby = b"\n".join(data.splitlines()[max(0, mark.line - 2) : mark.line + 1]) if mark else b""
        problem += next((f" ({cause})" for sign, cause in _CAUSES.items() if sign in nearby), "")
        raise BadInput(problem, *([f"line {mark.line + 1}"] if mark else [])) from None
    except (TypeError, OverflowError, ValueError) as error:
        if isinstance(error, BadInput):
            raise
        raise BadInput(f"not valid YAML for Kubernetes: {error}") from None


def _check_size(data: bytes) -> None:
    anchored: dict[str | None, tuple[int, int]] = {}  # each anchor's number of values, and its depth
    open_ones: list[list[Any]] = []  # anchor, values before it, greatest depth inside it
    values = aliased = 0
    for event in yaml.parse(data, _Loader):
        depth = len(open_ones)
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = size, _ = 1 + len(event.value) // 64, 0
            values += size
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            open_ones.append([event.anchor, values, depth + 1])
            values, depth = values + 1, depth + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = open_ones.pop()
            anchored[anchor] = values - before, depth - len(open_ones)
        elif isinstance(event, yaml.AliasEvent):
            if any(opened[0] == event.anchor for opened in open_ones):
                raise BadInput(f"the alias *{event.anchor} is inside its own anchor")
            size, deeper = anchored.get(event.anchor, (0, 0))
            values, aliased, depth = values + size, aliased + size, depth + deeper
        if open_ones:
            open_ones[-1][2] = max(open_ones[-1][2], depth)
        if depth > MAX_NESTING:
            raise BadInput(f"nested more than {MAX_NESTING} deep")
        if aliased > MAX_ALIASED_VALUES:
            raise BadInput(f"its aliases expand to more than {MAX_ALIASED_VALUES:,} values")
