"""--near-dedup and --dedup-against."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from dist_prep import TokenDataset
from dist_prep.formats.texts import Texts
from dist_prep.jobs.encode.verdicts import candidates, near_copies, slabs
from dist_prep.jobs.encode.verdicts.bands import bands_for, values_of
from dist_prep.recipe.words import sketches_of
from tests.helpers import MISTRAL, ROOT, faulty, refusal, sh, texts_of, tool, write
from tests.team import Alone

TEMPLATE = (
    "{% for m in messages %}Here is the next turn of {{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}Here is the next turn of assistant: {% endif %}"
)


def page(seed, words=100):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(words))


def edited(text, rng, changes=1):
    words = text.split()
    for _ in range(changes):
        words[rng.randrange(len(words))] = f"new{rng.randrange(10**6)}"
    return " ".join(words)


def crowded(count, seed=0):
    """Families of all sizes, with all degrees of likeness."""
    rng = random.Random(seed)
    families = [page(f"{seed} {int(rng.paretovariate(0.3))}", 60) for _ in range(count)]
    return [edited(text, rng, rng.choice([0, 1, 1, 2, 3, 9])) for text in families]


def skips(prefix="out/web"):
    return list(map(json.loads, Path(f"{prefix}.skipped.jsonl").read_text().splitlines()))


def files(folder):
    return {
        each.name: each.read_bytes() for each in Path(folder).iterdir() if ".run" not in each.name
    }


def naive_matches(texts, similarity):
    """By line: a similar one among the first four of each group.

    It is the earliest of those that the opening bands give, or else the earliest of all.
    """
    bands, groups, seen, found = bands_for(similarity), {}, {}, {}
    values = values_of(sketches_of(Texts.of(texts)))
    all_keys = bands.keys(values[:, bands.columns]).T.tolist()
    opening = len(bands.opening_and_rest()[0])
    for line, (text, keys) in enumerate(zip(texts, all_keys, strict=True), 1):
        if seen.setdefault(text, line) != line:
            found[line] = seen[text]
            continue
        leaders = [
            leader
            for some in (keys[:opening], keys)
            for leader in sorted({each for key in some for each in groups.get(key, [])[:4]})
        ]
        similar = [n for n in leaders if np.mean(values[n - 1] == values[line - 1]) >= similarity]
        if similar:
            found[line] = similar[0]
        for key in keys:
            groups.setdefault(key, []).append(line)
    return found


@pytest.mark.parametrize(
    ("similarity", "slab_bits", "memory"),  # the memory sets how many bands are taken at a time
    [(0.8, 14, "256K"), (0.8, 4, "1G"), (0.5, 6, "256K"), (0.7, 8, "4M")],
)
def test_verdicts_equal_a_naive_serial_pass(here, monkeypatch, similarity, slab_bits, memory):
    monkeypatch.setattr(candidates, "SLAB_BITS", slab_bits)
    for module in slabs, candidates, near_copies:
        monkeypatch.setattr(module, "SLAB", 1 << slab_bits)
    texts = crowded(1500)
    Alone().encode(write("a.jsonl", texts), near_dedup=similarity, holdout=0.3, memory=memory)
    found = {each["line"]: each["match"]["line"] for each in skips()}
    assert found == naive_matches(texts, similarity) and 300 < len(found) < 1400


def test_the_keys_of_only_one_band_are_on_disk_at_a_time(here, monkeypatch):
    count, spilled, find_groups = 3000, [], candidates._groups

    def watched(bucket):
        exchanges = Path(bucket.path).parents[1]
        waiting = [each for each in exchanges.glob("*/bucket-*") if each.suffix != ".removed"]
        spilled.append(sum(each.stat().st_size for each in waiting))
        return find_groups(bucket)

    monkeypatch.setattr(candidates, "_groups", watched)
    source = write("a.jsonl", [page(number, 10) for number in range(count)])
    Alone().encode(source, near_dedup=0.8, memory="256K")
    assert 25 * count <= max(spilled) < 27 * count


def test_a_near_copy_that_has_a_match_is_not_told_of_more_groups(here, monkeypatch):
    told, find_groups = [], candidates._groups

    def watched(bucket):
        for groups in find_groups(bucket):
            told.append(len(groups))
            yield groups

    monkeypatch.setattr(candidates, "_groups", watched)
    pages = [page(number) for number in range(100)]
    source = write("a.jsonl", pages + [text.upper() for text in pages])  # equal in all 16 bands
    assert Alone().encode(source, near_dedup=0.8).skipped == {"near_duplicate": 100}
    assert sum(told) == 2 * 100


def test_a_similarity_of_one_leaves_no_bands_after_the_opening_one(ranks):
    texts = [page(0), page(0).upper(), edited(page(0), random.Random(0), 9)]
    ranks.encode(write("a.jsonl", texts), near_dedup=1)
    assert [(each["line"], each["similarity"]) for each in skips()] == [(2, 1)]


def test_a_drop_names_its_match_and_short_texts_need_exact_copies(ranks):
    text, chinese = page(0), "".join(map(chr, random.Random(0).sample(range(0x4E00, 0x9000), 200)))
    write("in/a.jsonl", [text, "Thank you very much", chinese])
    later = ["thank you, very much", text.upper() + " more", "Thank you very much", chinese + "的"]
    write("in/b.jsonl", later)
    assert ranks.encode("in", near_dedup=0.8).skipped == {"duplicate": 1, "near_duplicate": 2}
    assert texts_of() == [text, "Thank you very much", chinese, later[0]]
    near = skips()[0]
    assert (near["input"], near["line"], near["reason"]) == ("b.jsonl", 2, "near_duplicate")
    assert near["match"] == {"input": "a.jsonl", "line": 1} and near["similarity"] > 0.95


def test_a_shared_preamble_does_not_make_records_alike(ranks):
    def talk(question):
        turns = {"system": page(0, 500), "user": question, "assistant": "That is so, I think."}
        return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

    questions = [page(1, 20), page(2, 20), page(1, 20) + "?"]
    chat = {"chat": "messages", "chat_template": write("a.jinja", TEMPLATE), "near_dedup": 0.8}
    ranks.encode(write("a.jsonl", list(map(talk, questions))), **chat)
    ranks.encode(write("b.jsonl", questions), "b", template=page(0, 500) + "{text}", near_dedup=0.8)
    assert [each["line"] for each in skips() + skips("b")] == [3, 3]


def test_aligned_keys_lose_the_same_records(ranks):
    rows = [{"a": page(0), "b": page(n)} for n in (1, 2)] + [{"a": page(0) + "!", "b": page(1)}]
    ranks.encode(write("a.jsonl", rows), key=["a", "b"], align_keys=True, near_dedup=0.8)
    assert texts_of("out/web_a") == [page(0)] * 2 and texts_of("out/web_b") == [page(1), page(2)]


def test_against_another_dataset_its_holdout_and_a_merge_of_it(ranks):
    old = list(map(page, range(20)))
    ranks.encode(write("old.jsonl", old), "old/web", near_dedup=0.8, holdout=0.5, shuffle=True)
    ranks.merge(["old/web", "old/web_valid"], "all/web", split="all")
    write("new.jsonl", [*old[:10], *(text + " end" for text in old[10:]), page(99)])
    exact = ranks.encode("new.jsonl", "exact", dedup_against="old/web")
    assert exact.skipped == {"duplicate": 10}
    for other in "old/web", "all/web":
        ranks.encode("new.jsonl", dedup_against=other, near_dedup=0.8, overwrite=True)
        assert texts_of() == [page(99)]
        assert [each["match"]["line"] for each in skips()] == list(range(1, 21))
    assert old[14] in tool("show", "out/web", "new.jsonl:15", cwd=".").stdout.split("its match")[1]


def test_an_append_compares_with_its_own_dataset(ranks):
    write("in/a.jsonl", [page(0), page(1)])
    ranks.encode("in", near_dedup=0.8)
    write("in/b.jsonl", [page(1) + " end", page(2), page(2) + " end"])
    ranks.encode("in", near_dedup=0.8, append=True)
    assert texts_of() == [page(0), page(1), page(2)]
    assert [each["match"]["input"] for each in skips()] == ["a.jsonl", "b.jsonl"]
    with refusal("--near-dedup"):
        ranks.encode(write("c.jsonl", ["more"]), dedup=True, append=True)


def test_what_cannot_be_compared_with_is_refused(here):
    job, source = Alone(), write("a.jsonl", [page(0)])
    job.encode(source, "plain")
    job.encode(source, "exact", dedup=True)
    with refusal("plain: has no .hash file", "--dedup"):
        job.encode(source, dedup_against="plain")
    with refusal("exact: has no .sketch file", "--near-dedup 0.8"):
        job.encode(source, dedup_against="exact", near_dedup=0.8)
    with refusal("own output", "--append"):
        job.encode(source, "exact", dedup_against="exact", overwrite=True)
    with refusal("--near-dedup is 80", "from 0.3 to 1"):
        job.encode(source, near_dedup=80)


def test_looking_at_what_was_dropped(here):
    write("in/a.jsonl", [page(0), page(1)])
    write("in/b.jsonl", [page(0) + " end", page(2), page(3), page(4)])
    Alone().encode("in", near_dedup=0.8)
    shown = tool("show", "out/web", "--dropped", cwd=".").stdout
    assert f"| {page(0)} end\n  its match, a.jsonl:1\n  | {page(0)}\n" in shown
    facts = json.loads(tool("info", "out/web", "--json", cwd=".", ranks=2).stdout)
    assert [each["dropped_share"] for each in facts["inputs"]] == [0, 0.25]
    tool("verify", "out/web", "--source", cwd=".")
    Path("out/web.sketch").write_bytes(Path("out/web.sketch").read_bytes()[:-1] + b"x")
    assert "web.sketch" in tool("verify", "out/web", cwd=".", code=1).stderr


@pytest.mark.parametrize("line", [20, 21, 41])
def test_show_finds_a_difference_that_the_opening_lines_hide(here, line):
    original = [page(number, 20) for number in range(40)]
    copy = [*original[: line - 1], "changed", *original[line:]]
    write("a.jsonl", ["\n".join(original), "\n".join(copy)])
    Alone().encode("a.jsonl", near_dedup=0.8)
    shown = tool("show", "out/web", "--dropped", cwd=".").stdout
    assert shown.count("  | changed\n") == 1
    assert (f"first differ in line {line};" in shown) == (line > 20)
    assert ("its match has ended" in shown) == (line > 40)


def test_the_same_bytes_on_any_ranks_and_after_a_kill_in_each_phase(here):
    texts = crowded(1200)
    write("a.jsonl", texts)
    write("bench.jsonl", texts[5:9])
    flags = ["--near-dedup", 0.8, "--decontaminate", "bench.jsonl", "--shuffle", "--holdout", 0.1]
    flags += ["--shard-input", "100K", "--tokenizer", MISTRAL, "--memory", "256K"]
    for count in 1, 8:
        tool("encode", "a.jsonl", "-o", f"on{count}/web", *flags, ranks=count, cwd=".")
    job = ["encode", "a.jsonl", "-o", "on3/web"]
    places = "candidates:_groups", "candidates:_Members.pairs", "near_copies:_Judge._compare"
    places = [f"dist_prep.jobs.encode.verdicts.{place}" for place in places]
    for place in ["dist_prep.cluster.host_memory:_pass_on", *places]:
        command = faulty({"at": place, "do": "kill all 0"}, *job, *flags, ranks=3)
        assert sh(*command, code=None, cwd=".", env={"PYTHONPATH": str(ROOT)}).returncode
    tool(*job, *flags, ranks=3, cwd=".")
    assert files("on1") == files("on3") == files("on8")
    assert 100 < len(TokenDataset("on3/web")) < 1000
