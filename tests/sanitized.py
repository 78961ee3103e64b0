"""pytest on a copy of the C that is built with ASan and UBSan: python -m tests.sanitized ARGS..."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.make_corpus import fetch_tokenizers
from tests.helpers import ROOT, TOKENIZERS, sh
from tests.native.test_kernel import COMBINATIONS, train

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv -UNDEBUG -g1"


def copy_source(folder):
    litter = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "dist_prep", folder / "dist_prep", ignore=litter)
    for name in ("setup.py", "pyproject.toml", "README.md", "MANIFEST.in"):
        shutil.copy(ROOT / name, folder)
    return folder


def sanitized_pytest(source, *arguments):
    """Builds in `source`. Returns the command and what to add to its environment."""
    for options in COMBINATIONS:
        train(**options)
    build = [sys.executable, "setup.py", "build_ext", "--inplace"]
    sh(*build, cwd=source, env={"CFLAGS": FLAGS, "LDFLAGS": FLAGS})
    built = (source / "dist_prep/native/_native.abi3.so").read_bytes()
    assert b"__asan_" in built and b"__ubsan_" in built
    libraries = [
        sh("gcc", f"-print-file-name=lib{n}.so").stdout.strip() for n in ("asan", "stdc++")
    ]
    env = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=1",
    }
    script = (
        f"import sys; sys.path.insert(0, {str(source)!r}); "
        "import dist_prep.native._native as c, pytest; "
        f"assert c.__file__.startswith({str(source)!r}); "
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    # A sanitizer's report goes straight to the descriptor, and then the process ends.
    options = ["-q", "--capture=sys", "-p", "no:cacheprovider"]
    return [sys.executable, "-c", script, *options, *arguments], env


if __name__ == "__main__":
    fetch_tokenizers(TOKENIZERS)
    with tempfile.TemporaryDirectory() as folder:
        command, env = sanitized_pytest(copy_source(Path(folder)), *sys.argv[1:])
        sys.exit(subprocess.run(command, env=os.environ | env, cwd=ROOT).returncode != 0)
