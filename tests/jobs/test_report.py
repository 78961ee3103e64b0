"""What a job tells of itself: the funnel, its examples, quantiles, and the report page."""

import json
import re
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep.columns.quantiles import PERCENTILES, Quantiles
from dist_prep.datasets.run import read_run
from tests.helpers import MISTRAL, ROOT, faulty, manifest, one_error, real_texts, sh, tool, write
from tests.team import Alone

KILL = {"at": "dist_prep.jobs.encode.run:publish_datasets", "do": "kill one 0"}
MARKUP = "<script>document.title='run'</script><img src=//a.invalid/x>"
JOB = {"where": ["n % 5", "score > 0.1"], "min_length": 30, "near_dedup": 0.7, "redact": "email"}


def rows(count=400):
    texts = real_texts()[:count]
    texts = [
        f"{MARKUP} {text} by ann@town.org" for text in [*texts, max(texts[10::10], key=len) + " 2"]
    ]
    return [
        {"text": text, "n": n + 1 if n < len(texts) - 1 else 1, "score": (n * 37 % 401 + 41) / 450}
        | {"kind": [MARKUP, "$x$"][n % 2]}
        for n, text in enumerate(texts)
    ]


def here_tool(*args, **options):
    return tool(*args, cwd=".", **options)


def check_funnel(prefix, lines):
    funnel = json.loads(here_tool("info", prefix, "--json").stdout)["funnel"]
    counts = manifest(prefix)["counts"]
    assert {each["reason"]: each["records"] for each in funnel[:-1]} == counts["skipped"]
    assert sum(each["records"] for each in funnel) == counts["records"] == len(lines)
    assert sum(each["bytes"] for each in funnel) == pytest.approx(sum(map(len, lines)), rel=0.01)
    return [each["reason"] for each in funnel]


def test_the_funnel_adds_up_and_its_examples_do_not_depend_on_the_ranks(ranks):
    lines = write("in/a.jsonl", rows()).read_bytes().splitlines()
    ranks.encode("in", **JOB)
    Alone().encode("in", "alone", **JOB)
    assert read_run("out/web").funnel == read_run("alone").funnel
    reasons = check_funnel("out/web", lines)
    assert reasons[:2] == ["where n % 5", "where score > 0.1"] and reasons[-1] == "kept"
    lines += write("in/b.jsonl", rows(200)).read_bytes().splitlines()
    ranks.encode("in", **JOB, append=True)
    assert "duplicate" in check_funnel("out/web", lines)
    assert len(read_run("out/web").funnel["where n % 5"].examples) == 100
    assert "town" not in Path("out/web.run.json").read_text()
    shown = here_tool("show", "out/web", "--dropped", "where n % 5", "--limit", 50).stdout
    assert "n = " in shown and "email@example.com" in shown and "town" not in shown


@pytest.mark.parametrize("more", [[], ["--shard-input", "64K"]])
def test_a_kill_does_not_change_the_funnel(here, more):
    write("a.jsonl", rows())
    job = ["encode", "a.jsonl", "--tokenizer", MISTRAL, "--where", "n % 5", *more, "-o"]
    here_tool(*job, "whole")
    sh(*faulty(KILL, *job, "killed"), cwd=".", env={"PYTHONPATH": str(ROOT)}, code="fail")
    assert "resuming" in here_tool(*job, "killed", ranks=2).stderr
    assert read_run("killed").funnel == read_run("whole").funnel


@settings(max_examples=15)
@given(st.integers(0, 99), st.sampled_from([1, 50, 30_000]), st.integers(1, 40))
def test_quantiles_are_within_half_a_percentile(seed, size, count):
    rng, halves = np.random.default_rng(seed), [Quantiles(), Quantiles()]
    values = rng.standard_cauchy((count, size)) + np.arange(count)[:, None] * (seed % 3)
    weights = rng.integers(1, 1000, values.shape)
    for number, some in enumerate(zip(values, weights, strict=True)):
        halves[number % 2].add(*some)
    halves[0].join(halves[1])
    for p in PERCENTILES:
        least, most = np.percentile(
            values, [p - 0.5, p + 0.5], weights=weights, method="inverted_cdf"
        )
        assert least <= halves[0].percentiles()[f"p{p}"] <= most


def test_the_numbers_of_a_field_and_of_a_dry_run(ranks):
    source, scores = write("a.jsonl", rows()), [each["score"] for each in rows()]
    job = {"where": "score > 0", "keep": "score", "filter": "repetition"}
    trial = ranks.encode(source, **job, dry_run=True)
    for ours, real in zip(trial.funnel, ranks.encode(source, **job).funnel, strict=True):
        assert ours == real | {"bytes": pytest.approx(real["bytes"], rel=0.02)}
    assert trial.preview["quantiles"]["score"]["p50"] == pytest.approx(np.median(scores), abs=0.01)
    assert "_stats.repeated_lines / _stats.lines" in trial.preview["quantiles"]
    ranks.encode(source, "all", keep="score")
    found = json.loads(here_tool("info", "all", "--by", "score", "--json", "-j", 2).stdout)
    assert found["quantiles"]["documents"]["p90"] == np.percentile(
        scores, 90, method="inverted_cdf"
    )
    assert sum(each["tokens"] for each in found["histogram"]) == manifest("all")["tokens"]
    assert "by tokens" in here_tool("info", "all", "--by", "score").stdout


@pytest.fixture
def report(here):
    write("in/<b onload=x>.jsonl", rows())
    write("leaks.jsonl", [real_texts()[2]])
    job = JOB | {"keep": ["score", "kind"], "decontaminate": "leaks.jsonl", "holdout": 0.1}
    Alone().encode("in", **job, partition_by="n % 2")
    here_tool("report", "out/web", "-o", "report.html", "-j", 2)
    return Path("report.html")


def figures():
    parts = [manifest(f"out/web/{n}/data") for n in "01"]
    return [f"{sum(each[name] for each in parts):,}" for name in ("documents", "tokens")]


def test_the_report_is_one_inert_file_and_needs_no_inputs(report):
    page = report.read_text()
    assert all(f"<b>{each}</b>" in page for each in figures())
    assert not re.search("<script|<img|<b onload|town", page)
    assert page.count("<svg") == 3 and '<span class="record">2 ' in page and "leaks.jsonl" in page
    shutil.rmtree("in")
    here_tool("report", "out/web", "-o", report)
    assert "text is missing" in report.read_text()
    one_error(here_tool("report", "out/web", "-o", "leaks.jsonl", code=2), "no report of ours")


@pytest.mark.browser
def test_the_report_in_a_browser(report):
    sync_playwright = import_module("playwright.sync_api").sync_playwright
    no_network = ["--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=no_network)
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := report.absolute().as_uri())
        text = page.inner_text("body")
        assert all(each in text for each in [*figures(), MARKUP, "<b onload=x>.jsonl"])
        assert requests == [address] and page.locator("script, img").count() == 0
        page.set_viewport_size({"width": 360, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
