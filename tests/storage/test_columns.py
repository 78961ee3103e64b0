"""What is stored beside the tokens, in a bucket."""

from dist_prep import TokenDataset, encode
from tests.helpers import MISTRAL, real_texts, refusal, tool, write
from tests.jobs.test_near_dedup import crowded
from tests.recipe.test_chat import masked
from tests.sharding import files


def test_masks_survive_a_bucket(bucket, tmp_path, out):
    path = write(tmp_path / "a.jsonl", [{"q": text[:50], "a": text} for text in real_texts(40)])
    for prefix in (out, bucket / "x"):
        encode(path, prefix, tokenizer=MISTRAL, prompt="q", completion="a")
    tool("merge", bucket / "x", "-o", bucket / "merged", ranks=3)
    assert masked(bucket / "x") == masked(bucket / "merged") == masked(out)
    tool("verify", bucket / "merged")


def test_cleaned_partitions_with_kept_fields_have_the_local_bytes(bucket, here):
    texts = crowded(300)
    source = write("a.jsonl", [{"text": text, "n": n} for n, text in enumerate(texts)])
    options = {"near_dedup": 0.8, "keep": "n", "partition_by": "n % 2", "shard_input": "60K"}
    options["decontaminate"] = bucket.upload(write("b/bench.jsonl", texts[5:7]).parent)
    for output in here / "parts", bucket / "parts":
        summary = encode(source, output, tokenizer=MISTRAL, **options)
    assert summary.skipped.keys() == {"contaminated", "duplicate", "near_duplicate"}
    for folder in "0", "1":
        assert files(bucket / f"parts/{folder}") == files(here / "parts" / folder)
    dataset = TokenDataset(bucket / "parts/1/data")
    assert dataset.text(3) == texts[dataset.fields(3)["n"]]
    with refusal("holds these texts already"):
        encode(
            source,
            "new",
            tokenizer=MISTRAL,
            near_dedup=0.8,
            dedup_against=bucket / "parts",
            decontaminate="b",
        )
