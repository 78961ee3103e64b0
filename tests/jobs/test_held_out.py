"""Held-out data stays out: of `encode`, of `merge`, of an export and of the loader."""

import json
import pickle
from glob import glob
from pathlib import Path

import numpy as np
import pytest

from dist_prep.loader import Loader, open_source
from tests.helpers import MISTRAL, SMOLLM2, documents, numbered, refusal, texts_of, write
from tests.team import Alone


def tokens_of(source, **options):
    """All the labels of one pass, in order."""
    settings = {"seq_len": 8, "epochs": 1, "shuffle": False, "tensors": "numpy", "lanes": 1}
    labels = np.concatenate([batch["labels"] for batch in Loader(source, **settings, **options)])
    return labels[labels != -100].tolist()


@pytest.mark.parametrize("names", [["train.jsonl", "test.jsonl"], ["train/a.jsonl", "dev/a.jsonl"]])
def test_a_shells_star_does_not_mix_splits(ranks, names):
    for name in names:
        write(f"d/{name}", [name])
    with refusal("holds the splits", "--split train"):
        ranks.encode(sorted(glob("d/*")))
    ranks.encode(sorted(glob("d/*")), split="train")
    assert texts_of() == names[:1]


def test_a_test_file_does_not_join_files_of_no_split(ranks):
    write("d/web.jsonl", ["a"])
    write("d/test.jsonl", ["b"])
    with refusal("test.jsonl, which is named like held-out data", "--split all"):
        ranks.encode("d")
    assert ranks.encode("d", split="all").records == 2


def test_merge_takes_a_holdout_only_when_told(ranks):
    ranks.encode(write("a.jsonl", numbered(200)), holdout=0.2)
    both = sorted(glob("out/*.idx"))
    with refusal("web_valid: is held-out data", "--split all"):
        ranks.merge(both, "m")
    for split, count in ("train", len(texts_of())), ("all", 200):
        assert ranks.merge(both, split, split=split)[0].documents == count


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shard_input": "1K"}], ids=str)
def test_a_record_has_one_side_under_all_its_keys(ranks, options):
    write("a.jsonl", [{"en": f"en {n}" * (n % 7 > 0), "fr": f"fr {n}"} for n in range(200)])
    ranks.encode("a.jsonl", key=["en", "fr"], holdout=0.3, **options)
    for side in ("", "_valid"):
        en, fr = ([int(t[3:]) for t in texts_of(f"out/web_{key}{side}")] for key in ("en", "fr"))
        assert en == [n for n in fr if n % 7] and en != fr


def test_dedup_finds_a_second_keys_copies_across_the_holdout(ranks):
    write("a.jsonl", [{"en": f"en {n}", "fr": f"fr {n % 50}"} for n in range(200)])
    ranks.encode("a.jsonl", key=["en", "fr"], holdout=0.3, dedup=True)
    both = texts_of("out/web_fr") + texts_of("out/web_fr_valid")
    assert sorted(both) == sorted(numbered(50, "fr"))


@pytest.mark.parametrize("raw", [False, True], ids=["tokens", "raw"])
def test_the_loader_keeps_a_validation_folder_apart(ranks, raw):
    for split in ("train", "validation", "test"):
        write(f"raw/{split}/a.jsonl", numbered(30, split))
        ranks.encode(f"raw/{split}", f"tok/{split}/web")
    root, options = ("raw", {"tokenizer": MISTRAL}) if raw else ("tok", {})
    with refusal('Pass split="train"'):
        open_source(root, **options)
    for split, folder in ("train", "train"), ("valid", "validation"), ("test", "test"):
        assert tokens_of(root, split=split, **options) == tokens_of(f"{root}/{folder}", **options)


def test_a_list_of_paths_does_not_mix_a_holdout_in(here):
    Alone().encode(write("a.jsonl", numbered(200)), holdout=0.2)
    with refusal("web_valid", 'split="all"'):
        Loader(sorted(glob("out/*.idx")), seq_len=8)
    assert len(Loader(sorted(glob("out/*.idx")), seq_len=8, split="all").progress()) == 2


@pytest.fixture
def sides(ranks):
    ranks.encode(write("a.jsonl", numbered(300)), holdout=0.1)
    return documents("out/web"), documents("out/web_valid")


def test_llmc_validates_on_the_holdout(ranks, sides):
    ranks.export("out/web", "llmc", "x", shards=2)
    for side, pattern in zip(sides, ("x/*_train_*", "x/*_val_*"), strict=True):
        found = [np.fromfile(path, "<u2", offset=1024) for path in sorted(glob(pattern))]
        assert np.concatenate(found).tolist() == [n for ids in side for n in (2, *ids[:-1])]


def test_accessory_validates_on_the_holdout(ranks, sides):
    ranks.export("out/web", "accessory", "x", seq_len=16, shards=2)
    *train, valid = json.loads(Path("x/PretrainMetaPacked.json").read_text())
    for side, names, split in (sides[0], train, "train"), (sides[1], [valid], "valid"):
        stream = [n for ids in side for n in ids]
        rows = [row for name in names for row in pickle.loads(Path("x", name).read_bytes())]
        assert np.ravel(rows).tolist() == stream + [0] * (-len(stream) % 16)
        assert tokens_of("x", split=split) == stream[1:]


@pytest.mark.parametrize("kind", ["olmo", "nanotron", "arrow"])
def test_other_formats_get_a_folder_for_the_holdout(ranks, sides, kind):
    ranks.export("out/web", kind, "x")
    for side, folder in zip(sides, ("x", "x_valid"), strict=True):
        assert [ids.tolist() for ids in open_source(folder)] == side
    ranks.encode("a.jsonl", overwrite=True)
    ranks.export("out/web", kind, "x", overwrite=True)
    assert not Path("x_valid").exists()  # its documents are now trained on


@pytest.mark.parametrize("kind", ["nanotron", "mds", "litdata", "lit"])
def test_a_mask_is_refused_where_the_reader_has_none(ranks, kind):
    ranks.encode(write("a.jsonl", [{"q": "2 + 2 =", "a": " 4"}]), prompt="q", completion="a")
    with refusal("has a loss mask", "--format olmo"):
        ranks.export("out/web", kind, "x")


def test_olmo_needs_an_eod_that_no_conversation_holds(ranks):
    turns = [{"role": role, "content": "hi"} for role in ("user", "assistant")]
    turn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    prompt = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    template = write("t.jinja", "{% for m in messages %}" + turn + "{% endfor %}" + prompt)
    chat = {"tokenizer": SMOLLM2 / "tokenizer.json", "chat": "messages", "chat_template": template}
    ranks.encode(write("a.jsonl", [{"messages": turns}] * 3), **chat)
    with refusal("also stands inside documents", "--eod-id 0, which is <|endoftext|>"):
        ranks.export("out/web", "olmo", "x", eod_id=2)
    ranks.export("out/web", "olmo", "x", eod_id=0)
    assert (np.fromfile("x/part-0-00000.npy", "<u2") == 0).sum() == 3


def test_lit_is_not_filled_with_an_id_that_is_no_eod(ranks):
    ranks.encode(write("a.jsonl", numbered(30)), no_eod=True)
    with refusal("--eod-id"):
        ranks.export("out/web", "lit", "x", seq_len=16)


@pytest.mark.parametrize("kind", ["llmc", "accessory", "olmo", "arrow"])
def test_an_exported_holdout_stays_out_whatever_its_name(here, kind):
    jobs = Alone()
    jobs.encode(write("a.jsonl", numbered(300)), "out/web_train", holdout=0.1)
    jobs.export(
        "out/web_train", kind, "exports/x", **{"seq_len": 16} if kind == "accessory" else {}
    )
    total = sum(map(len, documents("out/web_train")))
    assert len(tokens_of("exports", split="train")) == total - 1


def test_merge_sees_a_split_in_any_folder_below_the_common_one(ranks):
    for split in "train", "validation":
        ranks.encode(write(f"{split[0]}.jsonl", [split]), f"z/{split}/en/web")
    with refusal("--split all"):
        ranks.merge(["z/train/en/web", "z/validation/en/web"], "all")


def test_dedup_keeps_aligned_keys_aligned(ranks):
    pairs = [("a", "x"), ("a", "y"), ("a", "x"), ("b", "y")]
    rows = [{"en": en, "de": de} for en, de in pairs]
    ranks.encode(write("a.jsonl", rows), key=["en", "de"], align_keys=True, dedup=True)
    assert (texts_of("out/web_en"), texts_of("out/web_de")) == (list("aab"), list("xyy"))


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        ({"max_length": 4}, {"min_length": 5}, False),
        ({"where": "n < 50"}, {"where": "n >= 50"}, False),
        ({"where": "n < 50"}, {"where": "n >= 49"}, True),
        ({"holdout": 0.2}, {"holdout": 0.5}, True),
    ],
)
def test_merge_goes_by_the_records_that_two_datasets_really_share(ranks, first, second, overlap):
    write("a.jsonl", [{"text": f"text {n}", "n": n} for n in range(100)])
    ranks.encode("a.jsonl", "one", **first)
    ranks.encode("a.jsonl", "two", **second)
    prefixes = ["one", "two_valid" if "holdout" in second else "two"]
    if overlap:
        with refusal("a.jsonl:", "went into both", "--allow-repeats"):
            ranks.merge(prefixes, "both", split="all")
    else:
        ranks.merge(prefixes, "both")
        assert sorted(texts_of("both")) == sorted(numbered(100))
