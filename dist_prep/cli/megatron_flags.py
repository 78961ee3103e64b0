"""Flags of Megatron-LM's preprocess_data.py and Megatron-DeepSpeed's preprocess_data_dist.py."""

import argparse

SENTENCEPIECE = ("SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer")
HUGGING_FACE = ("HuggingFaceTokenizer", "PretrainedFromHF")
BERT = ("BertWordPieceLowerCase", "BertWordPieceCase")
TYPES = (*SENTENCEPIECE, *HUGGING_FACE, "GPT2BPETokenizer", *BERT)

# Each flag with the number of values that it takes.
NO_EFFECT: dict[str, int | str] = {
    "--log-interval": 1,
    "--workers-to-check": "+",
    "--max-documents": 1,
    "--vocab-size": 1,
    "--padded-vocab-size": 1,
    "--no-pad-vocab-size": 0,
    "--disable-pad-vocab-size": 0,
    "--make-vocab-size-divisible-by": 1,
    "--pad-vocab-size-to": 1,
    "--vocab-extra-ids": 1,
    "--tiktoken-pattern": 1,
    "--tiktoken-num-special-tokens": 1,
    "--null-tokenizer-eod-id": 1,
    "--null-tokenizer-pad-id": 1,
    "--tokenizer-hf-use-fast": 0,
    "--tokenizer-hf-include-special-tokens": 0,
    "--trust-remote-code": 0,
    "--chat-template": 1,
    "--use-gigatoken": 0,
    "--torch-backend": 1,
    "--local_rank": 1,
    "--local-rank": 1,
}
_SPACES = "the model's own handling of spaces always applies"
REFUSED: dict[str, tuple[int | str, str]] = {
    "--find-optimal-num-workers": (0, "one rank per core is the fastest"),
    "--tokenizer-metadata": (1, "the tokenizer is told by its content"),
    "--tokenizer-special-tokens": ("+", "add the tokens to the tokenizer.json instead"),
    "--tokenizer-sentencepiece-legacy": (0, "see `dist-prep encode --special-tokens parse`"),
    "--no-tokenizer-sentencepiece-ignore-extra-whitespaces": (0, _SPACES),
    "--disable-tokenizer-sentencepiece-ignore-extra-whitespaces": (0, _SPACES),
    "--tokenizer-hf-no-use-fast": (0, "the slow tokenizers are part of transformers"),
    "--legacy-tokenizer": (0, "the newest Megatron-LM is followed; for a BOS, use `encode --bos`"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = True  # as in their scripts
    add = parser.add_argument
    add(
        "--input", required=True, help="a file, folder or glob, or the name of a `datasets` dataset"
    )
    add("--split", help="the split of a `datasets` dataset (default: train)")
    add(
        "--json-keys",
        "--columns",
        "--key",
        nargs="+",
        default=["text"],
        metavar="KEY",
        help="a pair each",
    )
    add("--output-prefix", required=True, help="writes PREFIX_KEY_document.bin and .idx")
    add("--tokenizer-type", required=True, metavar="TYPE", help=", ".join(TYPES))
    add("--tokenizer-model", "--tokenizer-name-or-path", metavar="PATH", help="or a hub id")
    # Megatron-DeepSpeed's docs abbreviate it, which the newer flags would make ambiguous.
    add("--vocab-file", "--vocab", metavar="PATH", help="for GPT2BPETokenizer and the BERT types")
    add("--merge-file", metavar="PATH", help="for GPT2BPETokenizer")
    add("--tokenizer-hf-no-include-special-tokens", action="store_true", help="skip the template")
    add("--append-eod", action="store_true", help="end each document with EOD")
    add(
        "--split-sentences",
        action="store_true",
        help="one sequence a sentence, in PREFIX_KEY_sentence",
    )
    add("--keep-newlines", action="store_true", help="keep the spaces between sentences")
    add("--lang", default="english", help="the sentence splitter's language")
    add("--workers", type=int, metavar="N", help="at most this many local ranks")
    add("--partitions", type=int, default=1, metavar="N", help="order documents as N partitions do")
    add("--keep-sequential-samples", action="store_true", help="keep the input's order even so")
    add("--count", type=int, metavar="N", help="take the first N records, after any shuffle")
    add("--shuffle", action="store_true", help="shuffle, in dist_prep's order")
    add("--seed", type=int, default=0, help="for --shuffle (default: 0)")
    add("--merge", choices=["auto", "parallel", "serial", "both"], default="auto")
    add("--scratch", metavar="DIR", help="for temporaries; may be node-local")
    add("--dataset-impl", default="mmap", help="only mmap")
    add = parser.add_argument_group("not Megatron's, but as in `encode`").add_argument
    add("--on-error", choices=["fail", "skip"], default="fail")
    add("--eod-token", metavar="TEXT")
    add("--max-record-size", metavar="SIZE", default="256M")
    add("--index-dir", metavar="DIR")
    add("--data-root", metavar="DIR")
    counts = NO_EFFECT | {flag: count for flag, (count, _) in REFUSED.items()}
    for flag, count in counts.items():
        if count:
            add(flag, dest=flag, nargs=count, help=argparse.SUPPRESS)
        else:
            add(flag, dest=flag, action="store_true", help=argparse.SUPPRESS)
