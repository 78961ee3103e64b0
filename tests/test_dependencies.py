"""A use of each dependency. `make test` also runs this on the lowest versions that we declare."""

import os
import sys
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from sentencepiece import SentencePieceProcessor

from dist_prep.encoders.spm_model import read_model
from tests.encoders.test_tokenizers import encoder_for, ids
from tests.helpers import MISTRAL, T5, documents, expected, sh, write_jsonl
from tests.lowest import pins
from tests.references import PATHS


def test_the_installed_versions_are_those_that_are_meant():
    for pin in map(Requirement, pins()):
        if not pin.marker or pin.marker.evaluate():
            allowed = str(pin.specifier).replace("==", "==" if "LOWEST" in os.environ else ">=")
            assert version(pin.name) in type(pin.specifier)(allowed), pin


def test_tiktoken_leaves_a_spelled_token_as_text():
    encoder = encoder_for(PATHS["llama3"], engine="reference")
    assert ids(encoder, ["a<|end_of_text|>"]) == [[64, 27, 91, 408, 3659, 4424, 91, 29]]


def test_sentencepiece_needs_no_protobuf(tmp_path, out):
    code = "import sys; sys.modules['google'] = None; import dist_prep; "
    code += "print(dist_prep.encode(*sys.argv[1:3], tokenizer=sys.argv[3]).engine)"
    source = write_jsonl(tmp_path / "a.jsonl", ["Hello there"])
    assert "C kernel" in sh(sys.executable, "-c", code, source, out, MISTRAL, timeout=60).stdout
    assert documents(out) == expected(["Hello there"])


@pytest.mark.parametrize("path", [MISTRAL, T5])
def test_the_wire_reader_finds_every_piece(path):
    model, library = read_model(path.read_bytes()), SentencePieceProcessor(str(path))
    pieces = [(library.id_to_piece(n), library.get_score(n)) for n in range(len(library))]
    assert [(text, score) for text, _, score in model.pieces] == pieces
    assert model.is_bpe == model.byte_fallback == (not model.charsmap) == (path == MISTRAL)
