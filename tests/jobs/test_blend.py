"""`blend`, `info` on several datasets, and a killed run that chooses its records."""

import shlex

import numpy as np
import pytest

from dist_prep import encode
from dist_prep.loader import Loader
from tests.helpers import (
    MISTRAL,
    T5,
    faulty,
    manifest,
    one_error,
    real_texts,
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


@pytest.mark.filterwarnings("ignore")
def test_megatron_blends_with_the_asked_shares(made):
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list
    from megatron.core.tokenizers import MegatronTokenizer

    flag, *words = shlex.split(blend(made, "--format", "megatron").stdout)
    assert flag == "--data-path" and len(words) > 4
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=64,
        blend=get_blend_from_list(words),
        split="1,0,0",
        tokenizer=MegatronTokenizer.from_pretrained(
            str(MISTRAL), metadata_path={"library": "sentencepiece"}
        ),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    train = BlendedMegatronDatasetBuilder(GPTDataset, [2000, 0, 0], lambda: True, config).build()[0]
    is_code = [words[1::2][train[n]["dataset_id"]] == f"{made}/code" for n in range(2000)]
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
        ("recipe.recipe:Recipe.apply", 1),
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
