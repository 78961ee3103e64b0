"""Texts in, tokens out: a tokenizer on its fastest engine, checked against its own library."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dist_prep.arrays import DType
from dist_prep.columns.texts import Texts
from dist_prep.datasets.manifest import Template, TokenizerFacts
from dist_prep.encoders import kernel
from dist_prep.encoders.base import (
    Engine,
    Tokenizer,
    TokenizerFiles,
    Tokens,
    Unsupported,
    check_room,
)
from dist_prep.encoders.load import open_tokenizer
from dist_prep.encoders.spelled import SpelledSpecials
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.megatron import NARROW_VOCAB

PROBES = [
    "",
    " ",
    "Hello, world! It's 1234567.89; we'RE 'LL don\u2019t.",
    "  two  spaces   and a tail  ",
    "\tdef f(x):\r\n        return x\n\n\n" + " " * 41 + "y \n \r",
    "\u2581a\u2581\u2581 b \u2581",
    "caf\xe9 cafe\u0301 \ufb01 \uff21\u2460 \u0130\u017f\xdf \xa0\u2028\u2029\x85\u3000x",
    "\u4e2d\u6587\u65e5\u672c\u8a9e\u3067\u3059\u3002 \ud55c\uae00",
    "\u043c\u0438\u0440 \u0645\u0631\u0663",
    "\U0001f469\u200d\U0001f4bb\U0001f1fa\U0001f1f3 \U00020000\U0010ffff \ue000\ufffd\ufeff",
    "\x00\x01\x1c\x1f\x7f \x0b\x0c",
    "<s> </s><unk> <|endoftext|> [CLS] <0x41>",
    "x 12 3\n\n4, \t(a)/\n/b 1234 \u4e3d\xb2 I'M McDonald's 'S",
    "ab" * 90 + "=" * 70,
]
CHECK_FIRST = 1 << 13  # bytes of real text that are checked at the start
CHECK_ONE_IN = 2048  # and then this share, since the reference may be 40 times slower
CHECK_LONGEST = 1 << 15


class TextError(Exception):
    """A text that could not be encoded; `at` is its place in the batch."""

    def __init__(self, at: int, message: str) -> None:
        super().__init__(message)
        self.at = at


@dataclass(frozen=True)
class Policy:
    """What is added to the text's own tokens, and how they are found."""

    bos: bool = False
    eod: bool = True
    eod_token: str | int | None = None
    special_tokens: str = "text"
    template: bool = False
    engine: str = "auto"
    markup: bool = False  # special tokens are parsed, and the caller keeps those in data plain
    bos_id: int | None = None  # in place of the tokenizer's own
    asks_if_framed: bool = False  # the user has not said whether special tokens are text


def _same(a: Tokens, b: Tokens) -> bool:
    return np.array_equal(a[1], b[1]) and np.array_equal(a[0], b[0])


def token_type(choice: str, vocab_size: int) -> DType:
    if choice == "uint16" and vocab_size > 1 << 16:
        raise UsageError(
            f"--dtype uint16 cannot hold the highest id, {vocab_size - 1}. Use int32 or auto."
        )
    narrow = choice == "uint16" or (choice == "auto" and vocab_size < NARROW_VOCAB)
    return np.dtype("<u2" if narrow else "<i4")


class UnclearMark(UsageError):
    """The tokenizer does not settle the BOS or the EOD. Each caller has its own way forward."""

    def __init__(self, problem: str, ways: str = "") -> None:
        super().__init__(f"{problem}. {ways}" if ways else problem)
        self.problem = problem


class EngineDiffers(DistPrepError):
    """A fast engine failed a probe. The message says which, and the reference must take over."""


class Encoder:
    """Without `check`, the fast engine is not compared with the library until `start_checking`."""

    def __init__(self, files: TokenizerFiles, policy: Policy, *, check: bool = True) -> None:
        self.files, self.policy = files, policy
        self.tokenizer: Tokenizer = open_tokenizer(
            files, policy.special_tokens == "parse" or policy.markup
        )
        bos = files.bos or self.tokenizer.bos if policy.bos_id is None else [policy.bos_id]
        self.bos = self._settle("BOS", bos) if policy.bos else None
        self.eod = None
        if policy.eod:
            given: list[str | int] = [] if policy.eod_token is None else [policy.eod_token]
            # Megatron, whose mode uses the template, lets BERT's separator stand in.
            last = ["[SEP]"] if policy.template and "[SEP]" in self.tokenizer.specials else []
            self.eod = self._settle("EOD", given or files.eos or self.tokenizer.eos or last)
        self.template = self.tokenizer.template() if policy.template else ([], [])
        self.facts = TokenizerFacts(
            files.sha256,
            self.tokenizer.vocab_size,
            self.bos[1] if self.bos else None,
            self.eod[1] if self.eod else None,
            policy.special_tokens,
            policy.template,
            Template(*map(tuple, self.template)) if policy.template else None,
            files.same_as,
        )
        self._spelled = SpelledSpecials(self.tokenizer.specials)
        self._fast: Engine | None = None
        self._credit: float | None = None  # the bytes that are due to be checked
        self.engine = self.tokenizer.library
        self.why_slow: str | None = "--engine reference was given"
        if policy.engine == "auto":
            try:
                self.engine, self._fast = self.tokenizer.fast_engine()
                self.why_slow = None
                if check:
                    self.start_checking()
            except (Unsupported, EngineDiffers) as reason:
                self.use_reference(str(reason))

    def _settle(self, role: str, candidates: Sequence[str | int]) -> tuple[str, int]:
        named = (
            each if isinstance(each, str) else self.tokenizer.spelling(each) for each in candidates
        )
        spellings = [each for each in dict.fromkeys(named) if each is not None]
        ways = "Pass --eod-token TEXT, or --no-eod." if role == "EOD" else "Leave out --bos."
        if len(spellings) != 1:
            known = ", ".join(spellings or list(self.tokenizer.specials)[:8]) or "none"
            problem = (
                f"has several candidates for {role}" if spellings else f"names no {role} token"
            )
            kind = "candidates" if spellings else "special tokens"
            raise UnclearMark(f"{self.files.source}: {problem} ({kind}: {known})", ways)
        number = self.tokenizer.token_id(spellings[0])
        if number is None:
            known = ", ".join(list(self.tokenizer.specials)[:8]) or "none"
            problem = f"has no token {spellings[0]!r} for {role} (special tokens: {known})"
            raise UnclearMark(f"{self.files.source}: {problem}", ways)
        return spellings[0], number

    @property
    def check_cost(self) -> int:
        """What `start_checking` takes, as bytes of text that could be encoded meanwhile."""
        return self.tokenizer.check_cost if self._fast else 0

    def use_reference(self, why: str) -> None:
        self.engine, self._fast, self.why_slow = self.tokenizer.library, None, why

    def start_checking(self) -> None:
        """Try the probes, and from now on compare a sample of the texts. Raises EngineDiffers."""
        specials, self._credit = list(self.tokenizer.specials), CHECK_FIRST
        probes = PROBES + [f"a{text} b {text}{text}\n" for text in specials[:3] + specials[-3:]]
        for probe in probes if (fast := self._fast) else ():
            try:
                same = fast and _same(fast([probe]), self.tokenizer.encode([probe]))
            except DistPrepError:
                raise
            except Exception:
                same = False
            if not same:
                raise EngineDiffers(f"{self.engine} differs from it on {probe[:40]!a}")

    def notices(self) -> list[str]:
        """What the user should know about the texts that this process has encoded so far."""
        return self._spelled.notices()

    def encode(self, texts: Sequence[str]) -> Tokens:
        """The texts' own tokens. Raises TextError."""
        texts = Texts.of(texts)
        if self.policy.special_tokens == "text" and not self.policy.markup:
            self._spelled.sample(texts)
            if self.policy.asks_if_framed and (found := self._spelled.framed(texts)):
                raise TextError(
                    found[0],
                    f"this text and many near it start or end with a special token, {found[1]}, as "
                    "rendered chats do. Pass --special-tokens parse to give such tokens their ids, "
                    "or --special-tokens text to spell them out as plain text.",
                )
        engine = self._fast or self.tokenizer.encode
        try:
            if self.engine != kernel.NAME:
                check_room(texts)
            result = engine(texts)
        except MemoryError:
            at = int(texts.sizes.argmax())
            raise TextError(
                at,
                f"there is not enough memory for {self.engine} to encode this text of "
                f"{texts.sizes[at]:,} bytes. Split it, or pass a lower --max-record-size with "
                "--on-error skip.",
            ) from None
        except BaseException as error:  # a panic in Rust is no Exception
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            if isinstance(error, DistPrepError):
                raise
            return self._one_by_one(texts)
        if self._fast and self._credit is not None:
            self._credit = self._check_sample(self._fast, texts, result, self._credit)
        return result

    def _one_by_one(self, texts: Texts) -> Tokens:
        """After an engine gave up on a batch: use the reference, and find the text at fault."""
        results = []
        for at, text in enumerate(texts):
            try:
                results.append(self.tokenizer.encode([text]))
            except (KeyboardInterrupt, MemoryError):
                raise
            except BaseException as error:
                message = f"{self.tokenizer.library} cannot encode this text: {error}"
                raise TextError(at, f"{message}. Mend or remove the record.") from None
        tokens, lengths = zip(*results, strict=True)
        return np.concatenate(tokens), np.concatenate(lengths)

    def _check_sample(self, fast: Engine, texts: Texts, result: Tokens, credit: float) -> float:
        """Returns the credit that is left."""
        tokens, lengths = result
        credit += 4 * len(tokens) / CHECK_ONE_IN
        for step in range(len(texts)):
            if credit <= 0:
                break
            at = (len(tokens) + step) % len(texts)
            sample, start = list(texts[at : at + 1].heads(CHECK_LONGEST)), int(lengths[:at].sum())
            got = tokens[start : start + lengths[at]], lengths[at : at + 1]
            if (size := int(texts.stops[at] - texts.starts[at])) > CHECK_LONGEST:
                got = fast(sample)
            if not _same(got, self.tokenizer.encode(sample)):
                raise TextError(
                    at,
                    f"{self.engine} and {self.tokenizer.library} give different ids for this "
                    "text. Run again with --engine reference, and please report it.",
                )
            credit -= min(size, CHECK_LONGEST) + 64
        return credit
