"""The loops over all nodes: compiled, or in NumPy where berth was installed without a C compiler."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.engine import plain_kernels as kernels
else:
    try:
        from berth.engine import compiled_kernels as kernels
    except ImportError:
        from berth.engine import plain_kernels as kernels

COMPILED = kernels.__name__.endswith("compiled_kernels")

__all__ = ["COMPILED", "kernels"]
