"""The recipes run in order, on small data, and print what the page says. One needs a bucket."""

import json
import shutil

import pytest

from tests.helpers import MISTRAL, follow_page, real_texts


@pytest.mark.timeout(300)
def test_recipes(tmp_path, bucket):
    (tmp_path / "crawl").mkdir()
    rows = ({"text": text, "score": n % 6} for n, text in enumerate(real_texts()))
    (tmp_path / "crawl" / "week1.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shutil.copy(MISTRAL, tmp_path)
    bucket.upload(tmp_path / "crawl", "crawl")
    follow_page("recipes.md", tmp_path, {"BUCKET": (bucket / "").rstrip("/")})
