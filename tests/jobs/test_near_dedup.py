"""--near-dedup and --dedup-against."""

import json
import random
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_prep import TokenDataset
from dist_prep.jobs.encode.verdicts import blocks, candidates, near_copies
from tests.helpers import MISTRAL, ROOT, everything, faulty, refusal, sh, texts_of, tool, write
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


def shingles(text):
    words = text.lower().split()
    return {tuple(words[n : n + 5]) for n in range(len(words) - 4)}


def similarity_of(ours, theirs):
    return len(ours & theirs) / len(ours | theirs)


def chain(count, seed=0):
    words = page(seed, 200 + 3 * count).split()
    return [" ".join(words[3 * n : 3 * n + 200]) for n in range(count)]


@pytest.mark.parametrize("similarity", [0.6, 0.8])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_the_rule_holds_by_exact_similarities(tmp_path_factory, similarity, seed):
    """Every drop has a kept match, and hardly any kept record has one. Sketches err a little."""
    folder, texts = tmp_path_factory.mktemp("near"), crowded(400, seed) + chain(300, seed)
    Alone().encode(write(folder / "a.jsonl", texts), folder / "web", near_dedup=similarity)
    sets = list(map(shingles, texts))
    matches = {each["line"] - 1: each["match"]["line"] - 1 for each in skips(folder / "web")}
    for dropped, match in matches.items():
        assert match not in matches and similarity_of(sets[dropped], sets[match]) > similarity - 0.1
    kept = [each for n, each in enumerate(sets) if n not in matches]
    assert max(similarity_of(*pair) for pair in combinations(kept, 2)) < similarity + 0.1
    assert all(texts.index(text) == n for n, text in enumerate(texts) if n not in matches)


@pytest.mark.parametrize(("block_bits", "memory"), [(4, "1G"), (6, "256K")])
def test_verdicts_depend_on_neither_blocks_nor_memory(here, monkeypatch, block_bits, memory):
    source = write("a.jsonl", crowded(1000) + chain(200))
    Alone().encode(source, "usual", near_dedup=0.7)
    for module in blocks, candidates:
        monkeypatch.setattr(module, "BLOCK_BITS", block_bits)
    for module in blocks, candidates, near_copies:
        monkeypatch.setattr(module, "BLOCK", 1 << block_bits)
    Alone().encode(source, near_dedup=0.7, memory=memory)
    assert skips() == skips("usual") and 300 < len(skips()) < 1150


def test_shared_boilerplate_drops_few(here):
    texts = [f"{page(0, 344)} {page(n, 60)}" for n in range(1, 501)]
    assert round(similarity_of(*map(shingles, texts[:2])), 2) == 0.74
    assert Alone().encode(write("a.jsonl", texts), near_dedup=0.8).documents > 475


def test_conversations_are_compared_part_by_part(here):
    def talk(asked, answer):
        turns = {"user": asked, "assistant": answer}
        return {"m": [{"role": role, "content": text} for role, text in turns.items()]}

    passage, essay = page(0, 300), page(1, 300)
    talks = [
        talk(f"{passage} Who?", "He"),
        talk(f"{passage} Where?", "He"),  # after a short answer, what is asked must be equal
        talk(f"{passage} WHO", "he."),
        talk(f"{passage} Why?", essay),
        talk(f"{passage} Why so?", essay + " So."),
        talk(f"{passage} Why?", page(2, 30)),
        talk(page(3, 10), essay),
    ]
    template = write("a.jinja", TEMPLATE)
    Alone().encode(write("a.jsonl", talks), chat="m", chat_template=template, near_dedup=0.8)
    assert [(each["line"], each["match"]["line"]) for each in skips()] == [(3, 1), (5, 4)]


def test_a_value_in_place_of_the_text(ranks):
    urls = ["a.org", "b.org", "a.org", None, None, "", ""]
    write("a.jsonl", [{"text": page(n // 2), "url": url} for n, url in enumerate(urls)])
    ranks.encode("a.jsonl", dedup_by="url")
    assert [(each["line"], each["match"]["line"]) for each in skips()] == [(3, 1)]
    with refusal("--dedup-by"):
        ranks.encode("a.jsonl", "other", dedup_against="out/web")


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
    assert told == [2 * 100, 14 * 100, 2 * 100]  # the originals alone ask for the later bands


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
    with refusal("plain: ", "has no .hash file", "--dedup"):
        job.encode(source, dedup_against="plain")
    with refusal("exact: ", "has no .sketch file", "--near-dedup"):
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
    texts = crowded(1000) + chain(100)
    write("a.jsonl", texts)
    write("bench.jsonl", texts[5:9])
    flags = ["--near-dedup", 0.8, "--decontaminate", "bench.jsonl", "--shuffle", "--holdout", 0.1]
    flags += ["--shard-input", "100K", "--tokenizer", MISTRAL, "--memory", "256K"]
    for count in 1, 8:
        tool("encode", "a.jsonl", "-o", f"on{count}/web", *flags, ranks=count, cwd=".")
    job = ["encode", "a.jsonl", "-o", "on3/web"]
    places = "candidates:_groups", "candidates:_Members.pairs", "near_copies:_Round._compare"
    places = [f"dist_prep.jobs.encode.verdicts.{place}" for place in places]
    for place in ["dist_prep.cluster.host_memory:_pass_on", *places]:
        command = faulty({"at": place, "do": "kill all 0"}, *job, *flags, ranks=3)
        assert sh(*command, code=None, cwd=".", env={"PYTHONPATH": str(ROOT)}).returncode
    tool(*job, *flags, ranks=3, cwd=".")
    assert everything("on1") == everything("on3") == everything("on8") != {}
    assert 100 < len(TokenDataset("on3/web")) < 1000
