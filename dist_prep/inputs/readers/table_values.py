"""From Arrow's types to the values that the same record would have in JSON.

A map becomes an object, and Arrow's json type is parsed. A narrow float becomes the decimal number
that it was written as, so that a float32 of 0.7 is not below 0.7. Dates and decimals keep their
Python types.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dist_prep.inputs.faults import INVALID_UTF8, Fault
from dist_prep.inputs.json_values import parse_exactly

Convert = Callable[[Any], Any]  # of a value that is not null
_NOT_UTF8 = Fault(INVALID_UTF8, "the text is not UTF-8", "Write the table again")
_NARROW_FLOATS: dict[str, Any] = {"float": np.float32, "halffloat": np.float16}


def _json(text: str) -> Any:
    parsed = parse_exactly(text.encode())
    return text if isinstance(parsed, Fault) else parsed


def _applied(convert: Convert | None, value: Any) -> Any:
    return convert(value) if convert and value is not None else value


@lru_cache(maxsize=256)
def _converter(kind: Any, json_shapes: bool) -> Convert | None:
    """None if pyarrow's own values will do."""
    from pyarrow import types

    if getattr(kind, "extension_name", None) == "arrow.json":
        return _json
    if narrow := _NARROW_FLOATS.get(str(kind)):
        return lambda value: float(str(narrow(value)))
    if types.is_map(kind):
        of_items = _converter(kind.item_type, json_shapes)
        return lambda pairs: {key: _applied(of_items, item) for key, item in pairs}
    if types.is_dictionary(kind):
        return _converter(kind.value_type, json_shapes)
    if types.is_struct(kind):
        inner = {field.name: _converter(field.type, json_shapes) for field in kind}
        if json_shapes:
            return lambda row: {
                name: _applied(inner[name], item) for name, item in row.items() if item is not None
            }
        if any(inner.values()):
            return lambda row: {name: _applied(inner[name], item) for name, item in row.items()}
    elif hasattr(kind, "value_field") and (
        of_each := _converter(kind.value_type, json_shapes)
    ):  # a list
        return lambda items: [_applied(of_each, item) for item in items]
    return None


def values_of(column: Any, json_shapes: bool = False) -> list[Any]:
    """A Python value for each row of an Arrow array, or a Fault.

    A struct has the fields of all rows. With `json_shapes`, a row has only those that it fills.
    """
    import pyarrow

    if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)  # as `datetime`
    try:
        values: list[Any] = column.to_pylist()
        if "binary" in str(column.type):
            values = [value.decode() if isinstance(value, bytes) else value for value in values]
    except UnicodeDecodeError:
        if len(column) == 1:
            return [_NOT_UTF8]
        return [values_of(column.slice(at, 1), json_shapes)[0] for at in range(len(column))]
    convert = _converter(column.type, json_shapes)
    return [_applied(convert, value) for value in values] if convert else values
