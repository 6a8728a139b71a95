"""The loops over all nodes: compiled, or in NumPy where berth was installed without a C compiler."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.engine.kernels import plain as kernels
    from berth.engine.kernels.plain_runs import place_run
else:
    try:
        from berth.engine.kernels import compiled as kernels
    except ImportError:
        from berth.engine.kernels import plain as kernels
        from berth.engine.kernels.plain_runs import place_run
    else:
        from berth.engine.kernels.compiled import place_run

COMPILED = kernels.__name__.endswith("compiled")

__all__ = ["COMPILED", "kernels", "place_run"]
