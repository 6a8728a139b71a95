"""What can be known of a CEL expression before it runs: the most that it can cost, and what it reads of a device.

The CEL library bounds only the number of iterations, while a string can double in each of a few dozen steps. An API
server refuses such an expression, but one from a file has met no API server.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from berth.model.protobuf import fields_of, read_varint

Message = defaultdict[int, list[bytes]]  # a protocol buffer's values, by field number

# The kinds of `cel.expr.Expr`, by field number.
_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _COMPREHENSION = range(3, 10)
_INTEGER, _STRING = 3, 6  # of a constant
_BYTES_TYPE = b"\x18\x06"  # a whole `cel.expr.Type`: that of quantities and versions

_ORDERINGS = "_<_", "_<=_", "_>_", "_>=_"
_LOOKUPS = "_[_]", "_[?_]", "_?._"
_YIELD_A_SCALAR = {"_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "size", "hasValue"}
_LONGEST_RANGE = 1_000_000


class Analysis(NamedTuple):
    cost: int  # about one for each operation, and for each ten characters or items that it handles
    strings: frozenset[str]  # every string constant and field name
    reads_only_strings: bool  # it reads no attribute or capacity whose name is not among them


class _Size(NamedTuple):
    """The most that a value can hold."""

    items: int = 1  # or characters
    item: _Size | None = None
    of_device: bool = False  # one of the maps of `device`

    @property
    def weight(self) -> int:
        return self.items * (self.item.weight if self.item else 1)


_SCALAR, _TEXT = _Size(), _Size(64)
_DEVICE = _Size(4, _Size(32, _Size(32, _TEXT, True), True), True)
_QUANTITY = _Size(64)
_CAPACITIES = _Size(32, _Size(32, _QUANTITY, True), True)


def analyse(serialized: bytes) -> Analysis:
    """`serialized` is an Any that holds a `cel.expr.CheckedExpr`. Raises ValueError."""
    checked = _fields(_fields(serialized)[2][0])
    walk = _Walk({entry[1][0] for entry in map(_fields, checked[3]) if entry[2] == [_BYTES_TYPE]})
    walk.visit(checked[4][0], {"device": _DEVICE}, 1)
    return Analysis(walk.cost, frozenset(walk.strings), walk.reads_only_strings)


class _Walk:
    def __init__(self, ids_of_bytes: set[bytes]) -> None:
        self._ids_of_bytes = ids_of_bytes
        self.cost = 0
        self.strings: set[str] = set()
        self.reads_only_strings = True

    def visit(self, expression: bytes, scope: dict[str, _Size], times: int) -> _Size:
        """Adds the cost of evaluating the expression so many times, and gives the size of its value."""
        self.cost += times
        node = _fields(expression)
        kind = next(kind for kind in range(_CONSTANT, _COMPREHENSION + 1) if kind in node)
        parts = _fields(node[kind][0])
        if kind == _CONSTANT:
            self.strings.update(text.decode(errors="replace") for text in parts[_STRING])
            return _Size(len(node[kind][0]))
        if kind == _IDENTIFIER:
            return scope.get(parts[1][0].decode(), _SCALAR)
        if kind == _SELECT:
            operand, name = self.visit(parts[1][0], scope, times), parts[2][0].decode()
            self.strings.add(name)
            if operand is _DEVICE and name == "capacity":
                return _CAPACITIES
            is_plain_field = operand is _DEVICE and name != "attributes"
            return _TEXT if is_plain_field else operand.item or _TEXT
        if kind == _CALL:
            return self._call(parts, scope, times)
        if kind == _COMPREHENSION:
            return self._comprehension(parts, scope, times)
        members = parts[1] if kind == _LIST else [part for entry in parts[2] for part in _key_and_value(entry)]
        sizes = [self.visit(member, scope, times) for member in members]
        self._read_whole(*sizes)
        return _Size(len(sizes), _largest(*sizes))

    def _call(self, call: Message, scope: dict[str, _Size], times: int) -> _Size:
        function, arguments = call[2][0].decode(), [*call[1], *call[3]]
        sizes = [self.visit(argument, scope, times) for argument in arguments]
        if function in _ORDERINGS and any(map(self._is_quantity_or_version, arguments, sizes)):
            # Kubernetes has no such operator, and the library would compare their spellings.
            operator = function.strip("_")
            raise ValueError(f"no {operator} for quantities or versions: use compareTo, isLessThan or isGreaterThan")
        if function in _LOOKUPS:
            if not _constant(arguments[1], _STRING):
                self._read_whole(sizes[0])
            return sizes[0].item or _TEXT
        if function == "@in" and sizes[1].of_device and _constant(arguments[0], _STRING):
            return _SCALAR
        self._read_whole(*sizes)
        if function == "lists.range":
            given = _constant(arguments[0], _INTEGER)
            result = _Size(read_varint(given[0])[0] if given else _LONGEST_RANGE, _SCALAR)
        else:
            result = _result_of(function, sizes)
        handled = result.weight + sum(size.weight for size in sizes)
        if function in ("matches", "distinct", "indexOf", "lastIndexOf") or function.startswith("sets."):
            handled += sizes[0].weight * sizes[-1].weight // 4
        self.cost += times * (handled // 10)
        return result

    def _is_quantity_or_version(self, expression: bytes, size: _Size) -> bool:
        return size is _QUANTITY or not self._ids_of_bytes.isdisjoint(_fields(expression)[2])

    def _comprehension(self, parts: Message, scope: dict[str, _Size], times: int) -> _Size:
        """Every macro becomes one. `cel.bind` is one over no items, whose accumulator is the variable."""
        variable, accumulator = parts[1][0].decode(), parts[3][0].decode()
        over, initial = self.visit(parts[2][0], scope, times), self.visit(parts[4][0], scope, times)
        self._read_whole(over)
        final = initial
        if over.items:
            item = _TEXT if over.of_device else over.item or _TEXT
            inner = scope | {variable: item, accumulator: initial}
            self.visit(parts[5][0], inner, times * over.items)
            step = self.visit(parts[6][0], inner, times * over.items)
            final = _Size(over.items * step.items, step.item) if step.item else _SCALAR
        return self.visit(parts[7][0], scope | {accumulator: final}, times)

    def _read_whole(self, *sizes: _Size) -> None:
        if any(size.of_device for size in sizes):
            self.reads_only_strings = False


def _result_of(function: str, sizes: list[_Size]) -> _Size:
    largest, total = _largest(*sizes), sum(size.weight for size in sizes)
    if function in _YIELD_A_SCALAR:
        return _SCALAR
    match function:
        case "_+_":
            return _Size(sum(size.items for size in sizes), largest.item)
        case "_?_:_":
            return _largest(*sizes[1:])
        case "replace":
            return _Size((sizes[0].items + 1) * (sizes[2].items + 1))
        case "join":
            return _Size(total + sizes[0].items * (sizes[1].items if len(sizes) > 1 else 0))
        case "format":
            return _Size(4 * total + 1000 * sizes[-1].items)  # a precision may be up to 1,000 digits
        case "strings.quote":
            return _Size(2 * total + 2)
        case "split":
            return _Size(sizes[0].items + 1, sizes[0])
        case "flatten":
            return _Size(total, largest.item)
    return _largest(largest, _Size(24))  # enough for any number as a string


def _largest(*sizes: _Size) -> _Size:
    items = [size.item for size in sizes if size.item]
    return _Size(max((size.items for size in sizes), default=1), _largest(*items) if items else None)


def _key_and_value(entry: bytes) -> list[bytes]:
    parts = _fields(entry)
    return [*parts[3], *parts[4]]


def _constant(expression: bytes, kind: int) -> list[bytes]:
    """Its value, if it is a constant of this kind."""
    constants = _fields(expression)[_CONSTANT]
    return _fields(constants[0])[kind] if constants else []


def _fields(data: bytes) -> Message:
    """The library gives its syntax tree only as a protocol buffer, and ships no Python classes for that."""
    message: Message = defaultdict(list)
    for field in fields_of(data):
        message[field.number].append(field.content)
    return message
