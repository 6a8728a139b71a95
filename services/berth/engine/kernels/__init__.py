"""The loops over all nodes: compiled, or in NumPy where berth was installed without a C compiler."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING

_VERSION = 1  # as in module.c. Raise both whenever a kernel takes or gives something else.


def _is_compiled() -> bool:
    try:
        compiled = import_module("berth.engine.kernels.compiled")
    except ModuleNotFoundError:
        return False
    except ImportError as error:
        problem = f"cannot be loaded ({error})"
    else:
        if getattr(compiled, "VERSION", None) == _VERSION:
            return True
        problem = "were built from other sources"
    warning = f"berth's compiled kernels {problem}, so it places pods many times more slowly. Install berth again."
    warnings.warn(warning, stacklevel=1)
    return False


COMPILED = _is_compiled()

if TYPE_CHECKING or not COMPILED:
    from berth.engine.kernels import plain as kernels
    from berth.engine.kernels.plain_runs import place_run
else:
    from berth.engine.kernels import compiled as kernels
    from berth.engine.kernels.compiled import place_run

__all__ = ["COMPILED", "kernels", "place_run"]
