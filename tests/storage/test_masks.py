from dist_prep import encode
from tests.helpers import MISTRAL, real_texts, tool
from tests.recipe.conversations import write
from tests.recipe.test_chat import masked


def test_masks_survive_a_bucket(bucket, tmp_path, out):
    path = write(tmp_path / "a.jsonl", [{"q": text[:50], "a": text} for text in real_texts(40)])
    for prefix in (out, bucket / "x"):
        encode(path, prefix, tokenizer=MISTRAL, prompt="q", completion="a")
    tool("merge", bucket / "x", "-o", bucket / "merged", ranks=3)
    assert masked(bucket / "x") == masked(bucket / "merged") == masked(out)
    tool("verify", bucket / "merged")
