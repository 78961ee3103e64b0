"""The examples in the README, the docs and `--help` run as written."""

import re
import shlex
import shutil
import sys

import pytest

from dist_prep import encode
from dist_prep.cli.parser import build_parser
from tests import flags_page
from tests.helpers import MISTRAL, ROOT, follow_page, real_texts, sh, write_jsonl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Blocks marked sh or python. Those that need a cluster, or set the project up, are `text`."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name not in ("recipes.md", "tutorial.md")],
    ids=lambda p: p.name,
)
def test_examples(page, tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", real_texts())
    write_jsonl(tmp_path / "data" / "more.jsonl", real_texts(100, 500))
    shutil.copy(MISTRAL, tmp_path)
    if page.name in ("loader.md", "python.md"):  # they read what the README's example wrote
        encode(tmp_path / "corpus.jsonl", tmp_path / "out" / "web", tokenizer=MISTRAL)
        encode(tmp_path / "data", tmp_path / "out" / "code", tokenizer=MISTRAL)
    python = "\n".join(code for language, code in examples(page) if language == "python")
    for code in (code for language, code in examples(page) if language == "sh"):
        sh("bash", "-euc", code, cwd=tmp_path)
    (tmp_path / "examples.py").write_text(python)
    sh(sys.executable, "examples.py", cwd=tmp_path)


@pytest.mark.timeout(300)
def test_the_tutorial(tmp_path):
    follow_page("tutorial.md", tmp_path, {"REPO": str(ROOT)})


def test_the_page_of_flags_is_up_to_date():
    assert flags_page.PAGE.read_text() == flags_page.page(), "run python -m tests.flags_page"


def test_every_help_has_an_example_that_parses():
    parser = build_parser()
    commands = parser._subparsers._group_actions[0].choices
    for each in [parser, *commands.values()]:
        example = each.format_help().rpartition("example:")[2].replace("\\\n", " ")
        assert parser.parse_args(shlex.split(example.partition("dist-prep")[2])).command in commands


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


def test_the_demo_runs_the_readmes_command(tmp_path):
    printed = sh(sys.executable, "examples/demo.py", tmp_path).stdout
    command = re.search(r"^\$ (.*?[^\\])$", PAGES[0].read_text(), re.M | re.S)[1]
    assert " ".join(command.replace("\\", "").split()) in printed
    assert "contaminated" in printed and "<svg" in (tmp_path / "report.html").read_text()
