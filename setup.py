"""Builds the C code. The modules are optional: without a compiler, Python and NumPy stand in."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(name, [name.replace(".", "/") + ".c"], extra_compile_args=["-O3"], optional=True)
        for name in ("dist_prep.native._bpe", "dist_prep.native._bytes", "dist_prep.native._deadline")
    ]
)
