"""The names of a group's datasets, for the output `out/web`.

out/web            out/web_valid             one key, and its holdout
out/web_title      out/web_chosen            one of several keys; one side of pairs
out/web/en/data    out/web/en/data_valid     a partition; a key's ending may follow `data`
out/web/partitions                           the prefix of the files that partitions share
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from dist_prep.options import Options

_HELD_OUT, _PAIR, _SHARED, _DATA = "_valid", ("_chosen", "_rejected"), "partitions", "data"
_PLAIN = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?")
_TAKEN = re.compile(rf"{_SHARED}[._].*|.*\.work|.*-[0-9a-f]{{12}}")  # by our files or other values


def held_out(prefix: str) -> str:
    return prefix + _HELD_OUT


def training_set(prefix: str) -> str:
    """The inverse of `held_out`."""
    return prefix.removesuffix(_HELD_OUT)


def pair(output: str) -> tuple[str, str]:
    return output + _PAIR[0], output + _PAIR[1]


def of_key(output: str, key: str) -> str:
    return output + "_" + re.sub(r"[/\0]", "_", key)


def shared(folder: str) -> str:
    return os.path.join(folder, _SHARED)


def record_path(folder: str) -> str:
    return shared(folder) + ".json"


def is_shared(name: str) -> bool:
    return name.startswith(_SHARED)


def of_keys(output: str, options: Options) -> dict[str, str]:
    """The training set of each key. With partitions, only its skip list has this prefix."""
    keys, output = options.keys, shared(output) if options.is_set("partition_by") else output
    if options.chosen:
        return dict(zip(keys, pair(output), strict=True))
    return {key: of_key(output, key) if len(keys) > 1 else output for key in keys}


def of_partition(folder: str, name: str, like: str = "") -> str:
    """`like` is the prefix among the shared files that has the same key and side."""
    return os.path.join(folder, name, _DATA + os.path.basename(like).removeprefix(_SHARED))


def folder_of_partition(prefix: str) -> str:
    """The folder that holds all the partitions."""
    return os.path.dirname(os.path.dirname(prefix))


def shared_by_partition(prefix: str) -> str:
    """The inverse of `of_partition`."""
    return shared(folder_of_partition(prefix)) + os.path.basename(prefix).removeprefix(_DATA)


def folder_names(values: Iterable[bytes], earlier: Mapping[bytes, str]) -> dict[bytes, str]:
    """For each value, given as JSON, a name that is safe and its own on any file system.

    It is the value itself if that can be; and otherwise a part of it, and a hash. A value that
    has an `earlier` name keeps it.
    """
    parsed = {value: json.loads(value) for value in values}
    texts = {
        value: each if isinstance(each, str) else value.decode() for value, each in parsed.items()
    }
    alike, found = Counter(text.lower() for text in texts.values()), {}
    in_use = {name.lower() for name in earlier.values()}
    for value, text in texts.items():
        is_first = alike[text.lower()] == 1 or parsed[value] == text.lower()
        is_free = text.lower() not in in_use and not _TAKEN.fullmatch(text.lower())
        if is_first and is_free and _PLAIN.fullmatch(text):
            found[value] = text
        else:
            part = "_".join(re.findall("[A-Za-z0-9]+", text[:200]))[:32] or "value"
            found[value] = f"{part}-{hashlib.sha256(value).hexdigest()[:12]}"
    return {value: earlier.get(value, name) for value, name in found.items()}
