"""The items inside a JSON value, and the texts that a key names in an item.

A record is one item, unless it holds questions of its own, as a paragraph of SQuAD does. A file
that is one object may also hold its items in any list, or under their ids.
"""

from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

from dist_prep.inputs.fields import columns_named, field_of, parts_of, texts_in

Path = tuple[str | int, ...]
_QUESTIONS = frozenset(["question", "problem", "prompt", "query", "instruction", "input", "q"])
_MANY = 20  # no item has more options than this
_DEEPEST = 8


def as_text(path: Path) -> str:
    """As in `data[3].qas[0]`."""
    parts = (f"[{each}]" if isinstance(each, int) else f".{each}" for each in path)
    return "".join(parts).removeprefix(".")


def _members(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and (len(value.split(maxsplit=2)) > 2 or not value.isascii())


def _asks(value: Any) -> bool:
    fields = value.items() if isinstance(value, dict) else ()
    return any(str(name).lower() in _QUESTIONS and isinstance(each, str) for name, each in fields)


def _holds_questions(value: Any, depth: int = 0) -> bool:
    inner = (each for _, each in _members(value) if isinstance(each, dict | list))
    return depth < _DEEPEST and any(_asks(e) or _holds_questions(e, depth + 1) for e in inner)


def _collections(value: dict[Any, Any], *, is_whole_file: bool) -> list[str | int]:
    """The names of the members that are items, or hold some."""
    types = set(map(type, value.values()))
    if is_whole_file and len(value) > _MANY and len(types) == 1:
        return list(value)
    if types.isdisjoint([dict, list]):
        return []
    is_an_item, found = any(map(_is_prose, value.values())), []
    for name, each in value.items():
        if isinstance(each, dict | list):
            has_items = not _asks(value) and (_asks(each) or _holds_questions(each))
            if has_items or (is_whole_file and (len(each) > _MANY or not is_an_item)):
                found.append(name)
    return found


def items_in(value: Any, *, is_whole_file: bool, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each with its path. An object's other members, such as a passage, make one more item."""
    if isinstance(value, list) and (path or is_whole_file):
        for number, each in enumerate(value):
            yield from items_in(each, is_whole_file=False, path=(*path, number))
        return
    names = _collections(value, is_whole_file=is_whole_file) if isinstance(value, dict) else []
    if not names:
        yield path, value
        return
    inner = set(names)
    if any(texts_in(rest := {name: each for name, each in value.items() if name not in inner})):
        yield path, rest
    for name in names:
        is_a_level = is_whole_file and isinstance(value[name], dict) and not _asks(value[name])
        yield from items_in(value[name], is_whole_file=is_a_level, path=(*path, name))


def _reached(value: Any, parts: Sequence[str]) -> Iterator[str]:
    """A name reaches through a list, into each of its members."""
    if not parts:
        yield from texts_in(value)
    elif isinstance(value, list) and not parts[0].lstrip("-").isdecimal():
        for each in value:
            yield from _reached(each, parts)
    else:
        names = [each for each in value if isinstance(each, str)] if isinstance(value, dict) else []
        name = next(iter(columns_named(parts[0], names)), parts[0])
        inner = value[name] if name in names else field_of({"in": value}, f"in.{name}")
        yield from _reached(inner, parts[1:])


def texts_under(key: str, path: Path, item: Any) -> list[str]:
    """The key may start at the item, or at the top of its file or record."""
    if isinstance(item, dict) and key in item:
        return list(texts_in(item[key]))
    parts, above = parts_of(key), [each for each in path if isinstance(each, str)]
    if above and parts[: len(above)] == above[: len(parts)]:
        return list(_reached(item, parts[len(above) :]))
    return list(_reached(item, parts))


def _with_scored_options(value: Any) -> Any:
    """BIG-bench has an item's options as the names of their scores."""
    if not isinstance(value, dict) or not isinstance(scores := value.get("target_scores"), dict):
        return value
    return value | {"target_scores": list(scores)}


def _is_a_label(text: str) -> bool:
    return text.isascii() and len(text.split(maxsplit=1)) < 2


def texts_of_item(item: Any, path: Path, keys: Sequence[str]) -> dict[str, list[str]]:
    """By key; with no keys, all under "". Ids and labels in front of its question are left out."""
    item = _with_scored_options(item)
    if keys:
        return {key: texts_under(key, path, item) for key in keys}
    texts = list(texts_in(item))
    return {"": list(dropwhile(_is_a_label, texts)) or texts}
