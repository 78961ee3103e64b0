"""The recipes run in order, on small data, and print what the page says. One needs a bucket."""

import html
import json
import shutil
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from tests.helpers import MISTRAL, follow_page, real_texts, warc_response, write
from tests.models import LANGUAGES, trained


def prose():
    """Pages of four paragraphs each, from the language's own manual."""
    paragraphs = (" ".join(e.split()) for text in topics.values() for e in text.split("\n\n"))
    plain = sorted({e for e in paragraphs if len(e) > 100 and e.endswith(".") and "{" not in e})
    plain = [each.replace('"', "") for each in plain]
    return ["\n".join(plain[start :: len(plain) // 4]) for start in range(len(plain) // 4)]


@pytest.mark.timeout(300)
def test_recipes(tmp_path, bucket):
    (tmp_path / "crawl").mkdir()
    rows = ({"text": text, "score": n % 6} for n, text in enumerate(real_texts()))
    (tmp_path / "crawl" / "week1.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shutil.copy(MISTRAL, tmp_path)
    shutil.copy(LANGUAGES, tmp_path)
    library, pages = Path(sysconfig.get_path("stdlib")), []
    for name in "email", "json", "logging":
        shutil.copytree(library / name, tmp_path / "repos" / name)
    for number, text in enumerate(prose()):
        body = "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
        pages.append(warc_response(f"https://example.org/{number}", body.encode()))
    write(tmp_path / "warc" / "a.warc", b"".join(pages))
    write(tmp_path / "benchmark.jsonl", [text.splitlines()[1] for text in prose()[:30]])
    trained(tmp_path / "quality.bin", names=["hq", "cc"])
    bucket.upload(tmp_path / "crawl", "crawl")
    follow_page("recipes.md", tmp_path, {"BUCKET": (bucket / "").rstrip("/")})
