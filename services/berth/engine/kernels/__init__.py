"""The loops over all nodes: compiled, or in NumPy where berth was installed without a C compiler."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.engine.kernels import plain as kernels
else:
    try:
        from berth.engine.kernels import compiled as kernels
    except ImportError:
        from berth.engine.kernels import plain as kernels

COMPILED = kernels.__name__.endswith("compiled")

__all__ = ["COMPILED", "kernels"]
