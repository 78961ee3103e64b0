"""The recipes run in order, on small data, and print what the page says. One needs a bucket."""

import json
import re
import shutil
import sys

import pytest

from tests.helpers import MISTRAL, ROOT, real_texts, sh


@pytest.mark.timeout(300)
def test_recipes(tmp_path, bucket):
    (tmp_path / "crawl").mkdir()
    rows = ({"text": text, "score": n % 6} for n, text in enumerate(real_texts()))
    (tmp_path / "crawl" / "week1.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shutil.copy(MISTRAL, tmp_path)
    bucket.upload(tmp_path / "crawl", "crawl")
    page, printed = (ROOT / "docs" / "recipes.md").read_text(), ""
    for kind, block in re.findall(r"^```(sh|python|output)\n(.*?)^```", page, re.M | re.S):
        if kind == "output":
            for line in block.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), printed
            continue
        env = {"BUCKET": (bucket / "").rstrip("/")}
        env |= {"PYTHONPATH": f"{ROOT}/.venv/makers"} if "transformers" in block else {}
        command = ["bash", "-euc"] if kind == "sh" else [sys.executable, "-c"]
        result = sh(*command, block, cwd=tmp_path, env=env)
        printed = result.stdout + result.stderr
