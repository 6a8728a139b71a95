"""Builds the compiled kernels. All else is in pyproject.toml, which cannot ask NumPy where its headers are."""

from glob import glob

import numpy
from setuptools import Extension, setup

KERNELS = Extension(
    "berth.engine.kernels.compiled",
    sources=sorted(glob("services/berth/engine/kernels/*.c")),
    depends=glob("services/berth/engine/kernels/*.h"),
    include_dirs=[numpy.get_include()],
    # No fused multiply-add: scores must round as kube-scheduler's do.
    extra_compile_args=["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno", "-fvisibility=hidden"],
    optional=True,  # without a compiler the NumPy twins run
)

setup(ext_modules=[KERNELS])
