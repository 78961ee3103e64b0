"""A tokenizer in the form that the C kernel takes. module.c reads these fields by their names."""

from typing import NamedTuple

from dist_prep.arrays import Array

CODE_POINTS = 0x110000
CUT_TABLES_SIZE = 160  # `CutTables` in module.c


class Tables(NamedTuple):
    """Ids are uint32 and edges int64. A table that a tokenizer has no use for is empty."""

    vocab_size: int
    unknown: int  # the id of a character that has no other
    width: int  # bytes for each token of the output
    prefix: int  # when a space is put in front of a text
    merges: Array  # rows of left id, right id, rank and resulting id
    byte_ids: Array
    char_ids: Array  # by code point, the id plus one
    pair_cuts: Array  # by two bytes, whether no merge crosses them
    pieces: Array  # the bytes of the vocabulary's pieces, back to back
    piece_edges: Array
    whole_ids: Array  # the pieces' ids, if a piece stands for itself whatever the merges say
    # The added tokens that are matched before a text is normalized, sorted by their bytes.
    raw_texts: Array
    raw_edges: Array
    raw_ids: Array
    # Those that are matched after.
    normalized_texts: Array
    normalized_edges: Array
    normalized_ids: Array
    steps: Array  # the pre-tokenizer, as rows of `Step` in native.h
    cut_tables: bytes  # where the pre-tokenizer is sure to cut; see cut_loops.h
    classes: Array  # by code point; filled in as characters are met
    model: int  # BPE, UNIGRAM and so on, as native.h numbers them
    scores: Array  # Unigram's, by id, as float64
    longest_word: int  # WordPiece's, in characters
    # For every model but BPE, the normalizer; see `Normalizer` in native.h.
    spaces: int
    adds_space: int
    normalizer_map: Array
    replacements: Array
