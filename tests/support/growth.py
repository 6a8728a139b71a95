"""How much each attribute holds, of every one of berth's objects that can be reached from some."""

import gc
from collections import Counter, deque
from functools import partial
from types import MethodType

import msgspec
import numpy as np

_CONTAINERS = dict, list, set, frozenset, tuple, deque


def sizes(*roots):
    """By `Class.attribute`: the items of its containers, nested ones too. Model objects are immutable, and count 1."""
    found, seen, unvisited = Counter(), set(), deque(("", root) for root in roots)
    while unvisited:
        holder, obj = unvisited.popleft()
        if id(obj) in seen or isinstance(obj, msgspec.Struct):
            continue
        seen.add(id(obj))
        if isinstance(obj, np.ndarray):
            found[holder] += obj.size
        elif isinstance(obj, _CONTAINERS):
            found[holder] += len(obj)
            unvisited.extend((holder, item) for item in (*obj, *(obj.values() if isinstance(obj, dict) else ())))
        elif isinstance(obj, MethodType | partial):
            unvisited.extend((holder, item) for item in gc.get_referents(obj))
        elif type(obj).__module__.startswith("berth."):
            unvisited.extend((f"{type(obj).__name__}.{name}", value) for name, value in _attributes(obj))
    return found


def _attributes(obj):
    slots = (name for kind in type(obj).__mro__ for name in getattr(kind, "__slots__", ()))
    return [*getattr(obj, "__dict__", {}).items(), *((name, getattr(obj, name, None)) for name in slots)]


def grown(history):
    """What was ever larger in the last third than in the second. Caches fill and empty, so only their peaks compare."""
    third = len(history) // 3
    earlier, later = Counter(), Counter()
    for before, after in zip(history[third : 2 * third], history[-third:], strict=True):
        earlier |= before
        later |= after
    return {name: (earlier[name], size) for name, size in later.items() if size > 1.2 * earlier[name]}
