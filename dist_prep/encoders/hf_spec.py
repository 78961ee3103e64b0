"""A tokenizer.json as Python's values. Its merges stay JSON, which spares a rank 100 MB."""

from typing import Any

import msgspec
import orjson

Spec = dict[str, Any]
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def parsed(part: msgspec.Raw) -> Any:
    return orjson.loads(memoryview(part))


def read_spec(data: bytes) -> Spec:
    """Raises ValueError."""

    def model(part: msgspec.Raw) -> Spec:
        members = _MEMBERS.decode(part).items()
        return {name: each if name == "merges" else parsed(each) for name, each in members}

    members = _MEMBERS.decode(data).items()
    return {name: (model if name == "model" else parsed)(each) for name, each in members}


def as_json(spec: Spec) -> bytes:
    return orjson.dumps(spec, default=lambda part: orjson.Fragment(bytes(part)))
