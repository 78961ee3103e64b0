"""`blend`, `info` on several datasets, and a killed run that chooses its records."""

import shlex

import numpy as np
import pytest

from dist_prep import encode
from dist_prep.jobs import blend as blend_job
from dist_prep.loader import Loader
from tests.helpers import (
    MISTRAL,
    T5,
    faulty,
    manifest,
    numbered,
    one_error,
    real_texts,
    refusal,
    sh,
    tool,
    write_jsonl,
)
from tests.jobs.test_choosing import WHERE, files, records, write


@pytest.fixture(scope="module")
def made(tmp_path_factory, _real_tokenizers):
    folder = tmp_path_factory.mktemp("blend")
    for name, texts in ("web", real_texts()[:300]), ("code", real_texts()[300:]):
        source = write_jsonl(folder / "in" / f"{name}.jsonl", texts)
        encode(
            source, folder / name, tokenizer=MISTRAL, shard_size="100K" if name == "web" else None
        )
    return folder


def blend(made, *flags, **how):
    return tool("blend", f"web={made}/web:7", f"code={made}/code:3", *flags, **how)


def test_the_table_and_its_warning(made):
    has = manifest(made / "code")["tokens"]
    done = blend(made, "--tokens", 20 * has)
    assert done.stdout.splitlines()[-1].split() == [
        "code",
        f"{has:,}",
        "30.0%",
        f"{6 * has:,}",
        "6.00",
    ]
    assert "code is repeated 6.0 times" in done.stderr and "warning" not in blend(made).stderr


def test_the_loader_takes_what_is_printed(made):
    def build(sources, weights):
        assert weights == {"web": 0.7, "code": 0.3}
        return Loader(sources, weights=weights, seq_len=16, batch_size=2)

    assert next(iter(eval(blend(made, "--format", "loader").stdout, {"Loader": build})))


def built_by_megatron(printed, sizes, split=None):
    """(its datasets, the prefixes of the first flag)."""
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.core.tokenizers import MegatronTokenizer

    flags = {name: words for name, *words in map(shlex.split, printed.split("--")[1:])}
    blends = {name: get_blend_from_list(words) for name, words in flags.items()}
    by_split = [blends.get(f"{each}-data-path") for each in ("train", "valid", "test")]
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=64,
        blend=blends.get("data-path"),
        blend_per_split=by_split if any(by_split) else None,
        split=split,
        tokenizer=MegatronTokenizer.from_pretrained(
            str(MISTRAL), metadata_path={"library": "sentencepiece"}
        ),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    built = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()
    return built, next(iter(blends.values()))[0]


@pytest.mark.filterwarnings("ignore")
def test_megatron_opens_what_is_printed_however_small_a_shard_is(here):
    for name, count in {"large": 3260, "small": 40, "tiny": 30}.items():
        source = write_jsonl(here / "in" / f"{name}.jsonl", numbered(count))
        encode(source, name, tokenizer=MISTRAL)
        encode(source, f"cut-{name}", tokenizer=MISTRAL, holdout=0.01)

    def printed(*prefixes):
        sources = (f"{each}={each}:1" for each in prefixes)
        return tool("blend", *sources, "--format", "megatron", cwd=".").stdout

    (_, valid, _), _ = built_by_megatron(printed("large"), [50, 5, 0], "99,1,0")
    assert len(valid) >= 5
    (train, valid, _), _ = built_by_megatron(flags := printed("large", "small", "tiny"), [50, 5, 0])
    assert len(train) >= 50 and valid is None
    with pytest.raises(AssertionError, match="incompatible"):  # and not an endless loop
        built_by_megatron(flags, [50, 5, 0], "99,1,0")
    flags = printed("cut-large", "cut-small", "cut-tiny")
    (train, valid, _), _ = built_by_megatron(flags, [50, 5, 0])
    assert len(train) >= 50 and len(valid) >= 5 and "cut-large_valid" in flags


def test_what_megatron_or_a_terminal_cannot_take_is_not_printed(made, corpus, here, monkeypatch):
    encode(corpus, odd := "a\x1b[2J\x9b", tokenizer=MISTRAL)
    refused = tool("blend", f"a={odd}:1", "--format", "megatron", cwd=".", code=1)
    one_error(refused, "control character")
    shown = tool("blend", f"a={odd}:1", "--format", "loader", cwd=".").stdout
    assert (shown + refused.stderr).replace("\n", "").isprintable()
    monkeypatch.setattr(blend_job, "_MOST_PATHS", 2)
    with refusal("Megatron takes at most 2", "merge"):
        blend_job.megatron_flags(blend_job.plan_blend([f"web={made}/web:1"], None))


@pytest.mark.filterwarnings("ignore")
def test_megatron_blends_with_the_asked_shares(made):
    printed = blend(made, "--format", "megatron").stdout
    (train, _, _), prefixes = built_by_megatron(printed, [2000, 0, 0])
    assert len(prefixes) > 2
    is_code = [prefixes[train[n]["dataset_id"]] == f"{made}/code" for n in range(2000)]
    assert np.mean(is_code) == pytest.approx(0.3, abs=0.002)


def test_mistakes_are_named(made, corpus, out):
    one_error(tool("blend", f"{made}/web", code=2), "NAME=PREFIX:WEIGHT")
    encode(corpus, out, tokenizer=T5)
    one_error(blend(made, f"t5={out}:1", code=1), "different tokenizers")
    encode(corpus, out, tokenizer=MISTRAL, prompt="id", completion="text", overwrite=True)
    one_error(blend(made, f"pairs={out}:1", "--format", "megatron", code=1), "loss mask")


def test_info_sets_datasets_side_by_side(made):
    rows = [line.split() for line in tool("info", made / "web", made / "code").stdout.splitlines()]
    assert ["documents", "300", "100"] in rows


@pytest.mark.parametrize(
    ("at", "after"),
    [
        ("jobs.encode.verdicts.exact_copies:_judged", 1),
        ("jobs.encode.token_budget:_overflow", 0),
        ("output.work_folder:Workspace.publish", 0),
    ],
)
def test_a_killed_run_gives_the_same_bytes(tmp_path, at, after):
    folder = write(tmp_path, records(1500))
    flags = [
        "--tokenizer",
        MISTRAL,
        "--where",
        WHERE,
        "--dedup",
        "--max-tokens",
        "60k",
        "--memory",
        "64K",
    ]
    tool("encode", folder, "-o", tmp_path / "clean/x", *flags)
    command = ["encode", folder, "-o", tmp_path / "killed/x", *flags]
    sh(
        *faulty({"at": f"dist_prep.{at}", "do": "kill all 0", "after": after}, *command, ranks=2),
        code="fail",
    )
    tool(*command, ranks=3)
    assert files(tmp_path / "killed/x") == files(tmp_path / "clean/x")
