"""Builds the C. It is optional: without a compiler, the libraries, Python and NumPy stand in."""

import os
from glob import glob

from setuptools import Extension, setup

native = Extension(
    "dist_prep.native._native",
    sorted(glob("dist_prep/native/*.c")),
    depends=sorted(glob("dist_prep/native/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],  # one build serves Python 3.11 and later
    extra_compile_args=["-O3", "-fvisibility=hidden"],
    py_limited_api=True,
    optional="DIST_PREP_REQUIRE_KERNEL" not in os.environ,  # a wheel must not lack it
)
setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp311"}})
