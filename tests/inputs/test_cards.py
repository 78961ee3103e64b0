"""Dataset cards and the names of splits, against what `datasets` makes of them."""

import os
import random
from collections import Counter
from pathlib import Path

import pytest
import yaml

from dist_prep import DistPrepError
from dist_prep.inputs.files.names import Choice
from dist_prep.inputs.files.walk import Finder
from tests.helpers import refusal, texts_of, write


def card(folder, *configs):
    write(f"{folder}/README.md", f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# Data\n")


def splits(name="default", **paths):
    files = [{"split": split, "path": path} for split, path in paths.items()]
    return {"config_name": name, "data_files": files}


def lay_out(*names):
    for name in names:
        write(f"d/{name}", [name])


def test_several_configurations_stop_the_job(ranks):
    lay_out("full/a.jsonl", "sample/a.jsonl")
    card("d", splits("full", train=["full/*.jsonl"]), splits("sample", train=["sample/*.jsonl"]))
    with refusal("full and sample", "--include 'full/*.jsonl'"):
        ranks.encode("d", exclude="*.tmp")
    ranks.encode("d", include="full/*.jsonl")
    assert texts_of() == ["full/a.jsonl"]


@pytest.mark.parametrize("given", ["d", "d/data", "d/*/*.jsonl", "d/data/a.jsonl d/data/b.jsonl"])
def test_a_card_holds_out_its_test_file_however_the_files_are_named(ranks, given):
    lay_out("data/a.jsonl", "data/b.jsonl", "data/unlisted.jsonl")
    card("d", splits(train="data/a.jsonl", test="data/b.jsonl"))
    with refusal("test, train", "--split"):
        ranks.encode(given.split())
    ranks.encode(given.split(), split="train")
    assert texts_of() == ["data/a.jsonl"]


def test_a_split_has_its_whole_name(ranks):
    names = [f"data/{each}-00000-of-00001.jsonl" for each in ("train", "train_small", "test_sft")]
    lay_out(*names)
    for split, name in zip(("train", "train_small", "test_sft"), names, strict=True):
        ranks.encode("d", split=split, overwrite=True)
        assert texts_of() == [name]
    for split in "sft", "test":
        with refusal("found test_sft, train, train_small"):
            ranks.encode("d", "other", split=split)


@pytest.mark.parametrize(
    ("names", "given", "split", "words"),
    [
        (["train.jsonl", "holdout.jsonl"], "d", None, "--split train"),
        (["train.jsonl", "holdout.jsonl"], "d/train.jsonl d/holdout.jsonl", None, "--split train"),
        (["train/a.jsonl", "holdout/a.jsonl"], "d/train d/holdout", None, "--split train"),
        (["train.jsonl", "train_small.jsonl"], "d", "train", "--exclude train_small.jsonl"),
        (["train_sft.jsonl", "train_prefs.jsonl"], "d", "train", "a split of its own"),
        (["training_data/train.jsonl", "training_data/test.jsonl"], "d", "train", "another"),
    ],
)
def test_names_that_leave_a_doubt_stop_the_job(here, names, given, split, words):
    lay_out(*names)
    with refusal(words):
        Finder(choice=Choice(split)).find(given.split())


def test_corpora_that_are_named_apart_need_no_split(here):
    lay_out("wiki/train.jsonl", "code/a.jsonl")
    assert len(Finder().find(["d/wiki", "d/code"])) == 2


def test_a_card_that_cannot_be_followed_is_refused(here):
    lay_out("a.jsonl")
    write("d/README.md", "---\nconfigs: [\n---\n")
    with refusal("README.md", "cannot be read"):
        Finder().find(["d"])
    card("d", splits(train=["a.jsonl", "b.jsonl"]))
    with refusal("lists b.jsonl, which is missing"):
        Finder().find(["d"])


SPLITS = ["train", "validation", "test", "holdout", "train_small", "test_sft"]
NAMINGS = ["data/{}-0000{}-of-00002.jsonl", "{}/part{}.jsonl", "{}-{}.jsonl", "en/wiki.{}.{}.jsonl"]
FILES = ["a.jsonl", "test.jsonl", "x/a.jsonl", "x/b.jsonl", "x/train/c.jsonl", "y/dev.jsonl"]
PATTERNS = ["*.jsonl", "x/*", "x/**", "**/a.jsonl", "x/[a-b].jsonl", "?/*.jsonl", "./y/*", *FILES]


def random_folder(rng, folder):
    if rng.random() < 0.4:
        naming = rng.choice(NAMINGS)
        for split in rng.sample(SPLITS, rng.randint(1, 3)):
            for number in range(rng.randint(1, 2)):
                write(f"{folder}/{naming.format(split, number)}", ["text"])
        return
    for name in FILES:
        write(f"{folder}/{name}", ["text"])
    configs = []
    for name in rng.sample(["default", "en", "small"], rng.choice([1, 1, 1, 2])):
        by_split = {s: rng.sample(PATTERNS, rng.randint(1, 2)) for s in rng.sample(SPLITS, 2)}
        shapes = [
            splits(name, **by_split),
            {"config_name": name, "data_files": rng.choice(PATTERNS)},
            {"config_name": name, "data_dir": rng.choice("xy")},
            {"config_name": name, "data_dir": "x", "data_files": ["*.jsonl"]},
        ]
        configs.append(rng.choices(shapes, [4, 1, 1, 1])[0])
    card(folder, *configs)


def by_datasets(folder):
    """Each split's files, or None if the library needs more to be said."""
    from datasets import load_dataset_builder

    try:
        files = load_dataset_builder(folder, cache_dir="cache").config.data_files
    except (ValueError, FileNotFoundError):
        return None
    return {str(split): set(map(os.path.normpath, paths)) for split, paths in files.items()}


def test_we_get_the_files_that_datasets_gets_or_refuse(here, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    rng, outcomes = random.Random(0), Counter()
    for number in range(150):
        random_folder(rng, folder := str(Path(f"d{number}").absolute()))
        if (theirs := by_datasets(folder)) is None:
            continue
        for split, wanted in [*theirs.items(), (None, set().union(*theirs.values()))]:
            try:
                found = Finder(choice=Choice(split)).find([folder])
            except DistPrepError:
                outcomes["refused" if split else "asked for a split"] += 1
                continue
            assert {path for path, _ in found} == wanted, (folder, split)
            assert split or len(theirs) == 1, folder
            outcomes["same"] += 1
    print(outcomes)
    assert outcomes["same"] > 3 * outcomes["refused"] > 0
