"""SentencePiece models: the library for all of them, and the kernel for BPE and Unigram."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import sentencepiece

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.encoders import kernel, unigram
from dist_prep.encoders.base import (
    Engine,
    Tokenizer,
    TokenizerFiles,
    Tokens,
    Unsupported,
    concatenate,
)
from dist_prep.encoders.kernel import SPACE_MARK, Added, Kernel, Prefix
from dist_prep.encoders.spm_model import CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED, read_model


class SentencePiece(Tokenizer):
    def __init__(self, files: TokenizerFiles, parse_specials: bool) -> None:
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=files.data)
        self._model = read_model(files.data)
        self._pieces = self._model.pieces
        self._parse_specials = parse_specials
        self.library = f"sentencepiece {sentencepiece.__version__}"
        self.vocab_size = len(self._pieces)
        self.specials = {
            text: number
            for number, (text, kind, _) in enumerate(self._pieces)
            if kind in (UNKNOWN, CONTROL)
        }
        self.bos, self.eos = (
            [self._pieces[number][0]] if number >= 0 else []
            for number in (processor.bos_id(), processor.eos_id())
        )

    def encode(self, texts: Sequence[str]) -> Tokens:
        return self._around_specials(self._encode_plain, texts)

    def decode(self, ids: list[int]) -> str:
        spellings = {number: text for text, number in self.specials.items()}
        parts, start = [], 0
        for at, number in enumerate(ids):
            if number in spellings:  # the library would drop it
                parts += [self._processor.decode(ids[start:at]), spellings[number]]
                start = at + 1
        return "".join(part or "" for part in [*parts, self._processor.decode(ids[start:])])

    def token_id(self, spelling: str) -> int | None:
        number: int = self._processor.piece_to_id(spelling)
        return number if self._pieces[number][0] == spelling else None

    def spelling(self, number: int) -> str | None:
        return self._pieces[number][0] if 0 <= number < self.vocab_size else None

    def fast_engine(self) -> tuple[str, Engine]:
        model = self._model
        kernel.require_kernel()
        if not model.is_bpe and not model.is_unigram:
            raise Unsupported("the kernel runs only BPE and Unigram models")
        if not model.escape_whitespaces or any(len(text) == 1 for text in self.specials):
            raise Unsupported("the model keeps raw spaces or has a one-character control piece")
        if model.is_unigram:
            run = Kernel(unigram.model_of(model), self._encode_plain)
            return kernel.NAME, partial(self._around_specials, run)
        usable: dict[int, dict[str, int]] = {NORMAL: {}, USER_DEFINED: {}, UNUSED: {}}
        for number, (text, kind, _) in enumerate(self._pieces):
            if text == "\0" and self._processor.piece_to_id(text) != number:
                continue  # InternLM has this piece, and the library falls back to the byte
            if kind in usable and " " not in text:  # normalized text never holds a raw space
                usable[kind][text.replace(SPACE_MARK, " ")] = number
        if usable[UNUSED]:
            raise Unsupported("the model has unused pieces, which the library splits again")
        normalizes = (
            bool(model.charsmap) or model.remove_extra_whitespaces or model.whitespace_as_suffix
        )
        byte_pieces = [f"<0x{byte:02X}>" for byte in range(256)] if model.byte_fallback else []
        pieces, merges = self._merges(usable[NORMAL])
        specials = [Added(text, number) for text, number in self.specials.items()]
        tables = kernel.Model(
            vocab_size=self.vocab_size,
            pieces=pieces,
            merges=merges,
            byte_ids=[self._processor.piece_to_id(piece) for piece in byte_pieces],
            char_ids={
                ord(text): number for text, number in usable[NORMAL].items() if len(text) == 1
            },
            unknown=self._processor.unk_id(),
            raw=specials if self._parse_specials and not normalizes else [],
            normalized=[Added(*each) for each in usable[USER_DEFINED].items()],
            prefix=Prefix(model.add_dummy_prefix and not normalizes),
        )
        run = Kernel(tables, self.encode)
        if not normalizes:
            return kernel.NAME, run
        return kernel.NAME, partial(
            self._around_specials, lambda texts: run(self._processor.normalize(list(texts)))
        )

    def _merges(self, pieces: dict[str, int]) -> tuple[Texts, Array]:
        """Any two symbols that spell a piece merge to it, and equal scores share a rank."""
        # A character that is in some piece, but is none itself, can still merge.
        symbols = {char: self.vocab_size + ord(char) for char in set("".join(pieces))} | pieces
        texts = Texts.of(list(symbols))
        merges = kernel.all_merges(texts, np.array(list(symbols.values())))
        ranks = np.unique([-score for _, _, score in self._pieces], return_inverse=True)[1]
        merges[:, 2] = ranks[merges[:, 3]]
        return texts, merges

    def _encode_plain(self, texts: Sequence[str]) -> Tokens:
        return concatenate([self._processor.encode_as_numpy(text) for text in texts])

    def _around_specials(self, plain: Engine, texts: Sequence[str]) -> Tokens:
        """The library never parses special tokens, so encode the text between them by itself."""
        if not self._parse_specials:
            return plain(texts)
        longest_first = sorted(self.specials, key=len, reverse=True)
        pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        split = [pattern.split(text) for text in texts]
        tokens, lengths = plain([part for parts in split for part in parts[::2]])
        counts = np.array([len(parts) // 2 + 1 for parts in split], np.int64)
        last = counts.cumsum() - 1
        ends = lengths.cumsum()
        found = [self.specials[part] for parts in split for part in parts[1::2]]
        tokens = np.insert(tokens, np.delete(ends, last), found)
        return tokens, np.diff(ends[last], prepend=0) + counts - 1
