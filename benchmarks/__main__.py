"""python -m benchmarks [NAME...]: each figure is a ratio to a peer in the same run."""

import compileall
import shutil
import sys

from benchmarks import (
    choosing,
    cleaning,
    datasets,
    families,
    groups,
    inputs,
    large,
    leaks,
    loading,
    quality,
    scaling,
    shuffling,
    speed,
    storage,
)
from benchmarks.common import ROOT, ROUNDS, WORK

MODULES = (
    large,
    cleaning,
    leaks,
    quality,
    groups,
    speed,
    families,
    inputs,
    shuffling,
    loading,
    datasets,
    choosing,
    storage,
    scaling,
)
BENCHMARKS = {each.__name__: each for module in MODULES for each in module.BENCHMARKS}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"no benchmark {', '.join(unknown)}. Choose from: {' '.join(BENCHMARKS)}")
compileall.compile_dir(ROOT / "dist_prep", quiet=1)  # as pip does for an installed package
print(f"Ratios are our speed over the peer's: the median (and range) of {ROUNDS} or more rounds.")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"{name}: {BENCHMARKS[name].__doc__}", flush=True)
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir()
    BENCHMARKS[name]()
shutil.rmtree(WORK)
