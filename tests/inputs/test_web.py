"""Raw crawls and HTML files."""

import gzip

import pytest

from dist_prep import TokenDataset
from tests.helpers import manifest, refusal, texts_of, tool, warc_response, write
from tests.team import Alone

TEXT = "Größe ist nicht alles, sagte die Maus."


def page(text=TEXT, head=""):
    menu = '<nav><a href="/">Home</a></nav><script>var x;</script>'
    return f"<html><head>{head}</head><body>{menu}<main><p>{text}</p></main></body></html>"


RECORDS = [
    warc_response("http://a.org/1", page().encode()),
    warc_response("http://a.org/2", b"%PDF-1.4", "application/pdf"),
    warc_response("http://a.org/3", page().encode("cp1252"), "text/html; charset=windows-1252"),
    warc_response("http://a.org/4", page("Not found").encode(), status="404 Not Found"),
]


@pytest.mark.parametrize(("name", "pack"), [("a.warc", bytes), ("a.warc.gz", gzip.compress)])
def test_a_crawl_gives_the_main_content_of_its_pages(ranks, name, pack):
    write(f"crawl/{name}", b"".join(map(pack, RECORDS * 5)))
    ranks.encode("crawl", keep=["url", "date"])
    assert texts_of() == [TEXT] * 10
    assert sum(manifest("out/web")["counts"]["skipped"].values()) == 10
    fields = {"url": "http://a.org/3", "date": "2026-01-02T03:04:05Z"}
    assert TokenDataset("out/web").fields(1) == fields
    tool("verify", "out/web", "--source", cwd=".")


def test_html_files_in_any_character_set(ranks):
    write("site/a.html", page())
    write("site/b.htm", page(head='<meta charset="iso-8859-1">').encode("latin-1"))
    write("site/c.html", page().encode("utf-16"))
    write("site/d.html", page().encode("utf-8-sig"))
    ranks.encode("site")
    assert texts_of() == [TEXT] * 4


@pytest.mark.parametrize(
    ("body", "cause"), [("<div>" * 200_000, "nested"), ("word " * 2_000_000, "bytes")], ids=[1, 2]
)
def test_a_huge_or_deep_page_is_a_bad_record(here, body, cause):
    write("a.warc", RECORDS[0] + warc_response("http://a.org/5", page(body).encode()) + RECORDS[2])
    with refusal("a.warc:2", cause, "--on-error skip"):
        Alone().encode("a.warc")
    Alone().encode("a.warc", on_error="skip")
    assert texts_of() == [TEXT] * 2


@pytest.mark.parametrize("cut", [30, len(RECORDS[2]) - 40, len(page()) + 4])
def test_a_cut_crawl_is_refused(here, cut):
    with refusal("a.warc"):
        Alone().encode(write("a.warc", (RECORDS[0] + RECORDS[2])[:-cut]))
