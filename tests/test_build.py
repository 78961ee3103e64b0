"""The package as it is built and installed."""

import json
import sys

import pytest

from tests.helpers import BIN, MISTRAL, documents, expected, real_texts, sh
from tests.marks import slow
from tests.sanitized import copy_source, sanitized_pytest


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path / "source")


# That normalizer is the library's, and changes nothing in the C.
@pytest.mark.parametrize("tests", ["test_random", slow("not test_random")])
def test_native_tests_under_address_and_undefined_behaviour_sanitizers(source, tests):
    command, env = sanitized_pytest(source, "tests/native", "-k", f"{tests} and not nmt_nfkc")
    assert " passed" in sh(*command, env=env, timeout=230).stdout


@pytest.mark.parametrize("origin", [slow("wheel"), slow("sdist"), slow("git"), "no compiler"])
def test_installed_outside_the_checkout(source, tmp_path, corpus, out, origin):
    target, env = tmp_path / "site", {"CC": "false"} if origin == "no compiler" else {}
    what = source
    if origin in ("wheel", "sdist"):
        sh(sys.executable, "-m", "build", "--no-isolation", f"--{origin}", cwd=source)
        (what,) = (source / "dist").iterdir()
    elif origin == "git":
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
            sh("git", *command, cwd=source)
        what = f"git+file://{source}"
    install = ["install", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", target]
    sh(BIN / "pip", *install, what, env=env)
    # -S keeps the checkout's editable install out; its dependencies come by PYTHONPATH.
    packages = next(path for path in sys.path if path.endswith("site-packages"))
    command = [sys.executable, "-S", target / "bin" / "dist-prep", "encode", corpus, "-o", out]
    env = {"PYTHONPATH": f"{target}:{packages}", "LD_LIBRARY_PATH": str(BIN.parent / "lib")}
    result = sh("mpiexec", "-n", 2, *command, "--tokenizer", MISTRAL, cwd=tmp_path, env=env)
    assert documents(out) == expected(real_texts())
    on_kernel = json.loads(out.with_suffix(".run.json").read_text())["engine"] == "C kernel"
    assert on_kernel == (origin != "no compiler") != ("kernel is not built" in result.stderr)


@pytest.mark.parametrize("code", ["import dist_prep", "import dist_prep.cli.main"])
def test_start_up_loads_nothing_heavy(code):
    loaded = sh(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert not {"mpi4py", "numpy", "sentencepiece", "tokenizers", "rich"} & set(loaded)
