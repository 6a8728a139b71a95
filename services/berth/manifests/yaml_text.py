"""YAML, read as Kubernetes reads it, and refused at once if it would explode."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import msgspec
import yaml

from berth.model.errors import BadInput
from berth.model.limits import MAX_ALIASED_VALUES, MAX_NESTING

_TEXT = "tag:yaml.org,2002:str"
_CHARACTERS_IN_A_VALUE = 64  # a long text counts as several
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
            key.tag = _TEXT if isinstance(key, yaml.ScalarNode) else key.tag
        return super().construct_mapping(node, deep)


def yaml_documents(data: bytes) -> Iterator[bytes]:
    try:
        return iter([msgspec.json.encode(document) for document in _plain_documents(data) if document is not None])
    except (_NotPlain, yaml.YAMLError, TypeError, OverflowError, ValueError):
        return _any_documents(data)  # which also says what is wrong


class _NotPlain(Exception):
    """The YAML has an anchor, a tag, a merge or a key that is no scalar, or is nested too deeply."""


def _plain_documents(data: bytes) -> Iterator[Any]:
    """What PyYAML makes of such YAML as kubectl and Helm write, in one pass and without a graph of nodes."""
    loader = _Loader(data)
    next_event, unquoted = loader.get_event, cache(partial(_unquoted, loader))

    def value(event: Any, depth: int) -> Any:
        if event.anchor or event.tag:  # an alias has an anchor, and no tag
            raise _NotPlain
        if type(event) is yaml.ScalarEvent:
            return unquoted(event.value) if event.implicit[0] else event.value
        if depth >= MAX_NESTING:
            raise _NotPlain
        if type(event) is yaml.SequenceStartEvent:
            items = []
            while type(item := next_event()) is not yaml.SequenceEndEvent:
                items.append(value(item, depth + 1))
            return items
        members = {}
        while type(key := next_event()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent or key.anchor or key.tag or key.value == "<<":
                raise _NotPlain
            members[key.value] = value(next_event(), depth + 1)
        return members

    while event := next_event():
        if type(event) is yaml.DocumentStartEvent:
            yield value(next_event(), 0)


def _unquoted(loader: _Loader, text: str) -> Any:
    """A number, a boolean, None, or else the text."""
    tag = loader.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return text if tag == _TEXT else loader.construct_object(yaml.ScalarNode(tag, text))


def _any_documents(data: bytes) -> Iterator[bytes]:
    try:
        _check_size(data)
        for document in yaml.load_all(data, _Loader):
            if document is not None:
                yield msgspec.json.encode(document)
    except yaml.YAMLError as error:
        raise _explained(error, data) from None
    except BadInput:
        raise
    except (TypeError, OverflowError, ValueError) as error:
        raise BadInput(f"not valid YAML for Kubernetes: {error}") from None
    except (AttributeError, LookupError):  # which is how PyYAML fails on `!!bool maybe` or `!!map 1`
        raise BadInput("not valid YAML: a value does not fit its !!tag") from None


def _explained(error: yaml.YAMLError, data: bytes) -> BadInput:
    """The error's own text would quote the line, which may hold a secret."""
    if template := _TEMPLATE.search(data):
        line = data.count(b"\n", 0, template.start(1)) + 1
        problem = f"{template[1].decode()[:60]} is a template that was not rendered; use `helm template`"
        return BadInput(problem, f"line {line}")
    problem = f"not valid YAML: {getattr(error, 'problem', None) or getattr(error, 'reason', '')}"
    if not (mark := getattr(error, "problem_mark", None)):
        return BadInput(problem)
    nearby = b"\n".join(data.splitlines()[max(0, mark.line - 2) : mark.line + 1])
    cause = next((f" ({cause})" for sign, cause in _CAUSES.items() if sign in nearby), "")
    return BadInput(problem + cause, f"line {mark.line + 1}")


class _Unfinished(msgspec.Struct):
    """A list or a map that has begun."""

    anchor: str | None
    values_before: int
    deepest: int


def _check_size(data: bytes) -> None:
    """Measures the documents as they would be with their aliases written out."""
    anchored: dict[str | None, tuple[int, int]] = {}  # each anchor's number of values, and its depth
    unfinished: list[_Unfinished] = []
    values = aliased = 0
    for event in yaml.parse(data, _Loader):
        depth = len(unfinished)
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_IN_A_VALUE
            anchored[event.anchor] = size, 0
            values += size
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(_Unfinished(event.anchor, values, depth + 1))
            values, depth = values + 1, depth + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = unfinished.pop()
            depth = ended.deepest
            anchored[ended.anchor] = values - ended.values_before, depth - len(unfinished)
        elif isinstance(event, yaml.AliasEvent):
            if any(outer.anchor == event.anchor for outer in unfinished):
                raise BadInput(f"the alias *{event.anchor} is inside its own anchor")
            size, deeper = anchored.get(event.anchor, (0, 0))
            values, aliased, depth = values + size, aliased + size, depth + deeper
        if unfinished:
            unfinished[-1].deepest = max(unfinished[-1].deepest, depth)
        if depth > MAX_NESTING:
            raise BadInput(f"nested more than {MAX_NESTING} deep")
        if aliased > MAX_ALIASED_VALUES:
            raise BadInput(f"its aliases expand to more than {MAX_ALIASED_VALUES:,} values")
