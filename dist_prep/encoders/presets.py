"""What a tiktoken rank file lacks: the pattern that splits text, and the special tokens."""

import hashlib
from dataclasses import KW_ONLY, dataclass

from dist_prep.encoders import patterns
from dist_prep.errors import UsageError, check_choice

_LLAMA3 = (
    "begin_of_text end_of_text reserved_special_token_0 reserved_special_token_1 "
    "finetune_right_pad_id step_id start_header_id end_header_id eom_id eot_id python_tag image "
) + " ".join(f"reserved_special_token_{n}" for n in range(2, 246))


def _reserved(kind: str, start: int, stop: int) -> str:
    return " ".join(f"{kind}reserved_special_token_{n}" for n in range(start, stop))


_LLAMA4 = " ".join(
    [
        "begin_of_text end_of_text fim_prefix fim_middle fim_suffix",
        "header_start header_end eom eot step",
        _reserved("text_post_train_", 0, 6),
        "python_start python_end finetune_right_pad",
        _reserved("text_post_train_", 8, 69),
        "image_start image_end",
        _reserved("vision_", 0, 2),
        "tile_x_separator tile_y_separator",
        _reserved("vision_", 2, 6),
        "image vision_reserved_special_token_6 patch",
        _reserved("vision_", 7, 1048),
        _reserved("reasoning_", 0, 8),
        "reasoning_thinking_start reasoning_thinking_end",
        _reserved("", 0, 904),
    ]
)
_QWEN = "endoftext im_start im_end " + " ".join(f"extra_{n}" for n in range(205))


@dataclass(frozen=True)
class Rules:
    pattern: str
    specials: dict[str, int]
    _: KW_ONLY
    bos: tuple[str, ...] = ()
    eos: tuple[str, ...] = ("<|endoftext|>",)
    nfc: bool = False  # whether text is put in that normal form first


@dataclass(frozen=True, kw_only=True)
class Preset(Rules):
    ranks: int
    sha256: str  # of the published file


def _numbered(first: int, names: str) -> dict[str, int]:
    return {f"<|{name}|>": number for number, name in enumerate(names.split(), first)}


PRESETS = {
    "llama3": Preset(
        patterns.LLAMA3,
        _numbered(128000, _LLAMA3),
        bos=("<|begin_of_text|>",),
        eos=("<|end_of_text|>",),
        ranks=128000,
        sha256="82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55",
    ),
    "llama4": Preset(
        patterns.O200K,
        _numbered(200000, _LLAMA4),
        bos=("<|begin_of_text|>",),
        eos=("<|end_of_text|>",),
        ranks=200000,
        sha256="d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed",
    ),
    "qwen": Preset(
        patterns.QWEN,
        _numbered(151643, _QWEN),
        nfc=True,
        ranks=151643,
        sha256="b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186",
    ),
    "r50k_base": Preset(
        patterns.GPT2,
        _numbered(50256, "endoftext"),
        ranks=50256,
        sha256="306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
    ),
    "p50k_base": Preset(
        patterns.GPT2,
        _numbered(50256, "endoftext"),
        ranks=50280,
        sha256="94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
    ),
    "cl100k_base": Preset(
        patterns.CL100K,
        _numbered(100257, "endoftext fim_prefix fim_middle fim_suffix")
        | _numbered(100276, "endofprompt"),
        ranks=100256,
        sha256="223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    ),
    "o200k_base": Preset(
        patterns.O200K,
        _numbered(199999, "endoftext") | _numbered(200018, "endofprompt"),
        ranks=199998,
        sha256="446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    ),
}


def choose_preset(path: str, data: bytes, name: str | None) -> str:
    """The named preset, or the one whose published file this is, byte for byte."""
    if name is None:
        digest = hashlib.sha256(data).hexdigest()
        name = next((name for name, preset in PRESETS.items() if preset.sha256 == digest), None)
    if name is None:
        raise UsageError(
            f"{path}: a tiktoken rank file does not say how to split text. Pass --tiktoken-preset "
            f"with one of {', '.join(PRESETS)}, or give the model's tokenizer.json."
        )
    check_choice("--tiktoken-preset", name, *PRESETS)
    if (ranks := len(data.split()) // 2) != PRESETS[name].ranks:
        raise UsageError(
            f"{path}: has {ranks:,} ranks, but {name} has {PRESETS[name].ranks:,}. "
            "Choose another --tiktoken-preset, or give the model's tokenizer.json."
        )
    return name
