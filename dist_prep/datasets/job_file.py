"""A job of `encode` as a TOML file, whose keys are the keywords. Paths start at the file's folder.

It loads no library, since the file is read before the ranks start.
"""

import difflib
import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from dist_prep.errors import UsageError
from dist_prep.options import DECLARED, DEFAULTS, Options, values
from dist_prep.options.kinds import Effect
from dist_prep.storage.paths import absolute, is_url, without_secrets
from dist_prep.storage.toml_files import read_toml

_ARGUMENTS = ("inputs", "output", "tokenizer")
_KEYS = [*_ARGUMENTS, *(name for name, each in DECLARED.items() if each.heading)]
_HOLD_TEXT = {"where", "template", "keep", "partition_by", "dedup_by", "group_by", "group_header"}
_PATH_CHECKS = (values.path, values.paths)
_PATHS = {
    "inputs",
    "output",
    *(name for name, each in DECLARED.items() if each.parse in _PATH_CHECKS),
}
_TEXT_CHECKS = (None, values.filled, values.path, values.expression)
_MODEL_ENDINGS = (".json", ".model", ".txt", ".tiktoken")


def absolute_input(path: str) -> str:
    return path if path == "-" else absolute(os.path.expanduser(without_secrets(path)))


def _with_filter_path(change: Callable[[str], str], given: str) -> str:
    return change(given) if given.lower().endswith(".toml") else given


def _with_model_path(change: Callable[[str], str], score: str) -> str:
    """A hub id and the name of a module stay as they are."""
    name, _, model = score.partition("=")
    file, colon, function = (
        model.rpartition(":") if values.names_a_function(model) else (model, "", "")
    )
    is_a_file = file.endswith(".py") if colon else os.path.isfile(change(file))
    return f"{name}={change(file)}{colon}{function}" if is_a_file else score


def with_paths(keywords: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The same, with each path changed: also that of the file in a `map`."""
    found = dict(keywords)
    for name in _PATHS & found.keys():
        if value := found[name]:
            how = partial(_with_filter_path, change) if name == "filter" else change
            found[name] = how(value) if isinstance(value, str) else tuple(map(how, value))
    if scores := found.get("score"):
        found["score"] = tuple(
            _with_model_path(change, each) for each in values.scores("score", scores)
        )
    file, _, function = (found.get("map") or "").rpartition(":")
    if file.endswith(".py"):
        found["map"] = f"{change(file)}:{function}"
    return found


def _uses_lines(keywords: Mapping[str, Any]) -> bool:
    return any(
        "lines" in str(keywords.get(name, ""))
        for name in ("where", "partition_by", "dedup_by", "group_by", "keep")
    )


def _as_file(function: str, folder: str) -> str:
    """MODULE:FUNCTION as FILE.py:FUNCTION, if the module is a file in this folder."""
    module, _, name = function.rpartition(":")
    return (
        f"{module}.py:{name}" if os.path.isfile(os.path.join(folder, module + ".py")) else function
    )


def for_storing(options: Options) -> Options:
    """Those that decide a job's output, with absolute paths and with no secret."""
    found = vars(options) | {name: DEFAULTS[name] for name in options.unrecorded(Effect.NOTHING)}
    if options.map:  # a function that Python passed has no name that a file could give
        found["map"] = "" if callable(options.map) else _as_file(options.map, ".")
    if _uses_lines(found):
        found["lines_dir"] = options.lines_dir or "."
    return Options(**with_paths(found, absolute_input))


def keywords_of(options: Options) -> dict[str, Any]:
    """The flags that are set, as a job file has them."""
    found = {
        n: getattr(options, n) for n, each in DECLARED.items() if each.heading and options.is_own(n)
    }
    if "chat_arg" in found and options.chat_arg:
        arguments = json.loads(options.chat_arg).items()
        found["chat_arg"] = [f"{name}={json.dumps(value)}" for name, value in arguments]
    if options.completion or options.chosen:  # the job sees for itself if these are conversations
        found.pop("chat", None)
    return found


def _wanted_kind(name: str, value: Any) -> str | None:
    """What the value should have been, if it is not."""
    declared, default = DECLARED.get(name), DEFAULTS.get(name)
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "true or false"
    if name == "inputs" or isinstance(default, tuple) or (declared and declared.repeats):
        several = value if isinstance(value, list) else [value]
        is_table = name in ("chat_arg", "score") and isinstance(value, dict)
        is_texts = all(isinstance(each, str) for each in several)
        return None if is_table or is_texts else "a text, or a list of texts"
    if not declared or declared.parse in _TEXT_CHECKS:
        return None if isinstance(value, str) else "a text"
    return None if type(value) in (str, int, float) else "a number"


def _check(path: str, keywords: Mapping[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in _KEYS:
            close = difflib.get_close_matches(name, _KEYS, 1)
            advice = f"Write {close[0]}" if close else "The keys are the flags of `encode --help`"
            raise UsageError(f"{path}: {name!r} is not an option. {advice}.")
        if kind := _wanted_kind(name, value):
            raise UsageError(f"{path}: {name} is {value!r:.60}. Give {kind}.")


def read_config(path: str) -> dict[str, Any]:
    """The keywords for `encode`."""
    try:
        keywords = read_toml(path, name_files={*_KEYS} - _HOLD_TEXT)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise UsageError(f"{path}: is not TOML in UTF-8: {error}. Mend it.") from None
    _check(path, keywords)
    folder = os.path.dirname(path)

    def placed(each: str) -> str:
        return (
            each
            if each in ("", "-") or is_url(each)
            else os.path.join(folder, os.path.expanduser(each))
        )

    if isinstance(keywords.get("inputs"), str):
        keywords["inputs"] = [keywords["inputs"]]
    if "map" in keywords:
        keywords["map"] = _as_file(keywords["map"], folder)
    if _uses_lines(keywords):
        keywords.setdefault("lines_dir", ".")
    tokenizer = keywords.get("tokenizer", "")  # a path, or an id on the hub
    if tokenizer and (os.path.exists(placed(tokenizer)) or tokenizer.endswith(_MODEL_ENDINGS)):
        keywords["tokenizer"] = placed(tokenizer)
    return with_paths(keywords, placed)


def with_flags(keywords: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A job file's keywords, and the flags beside it. A further benchmark joins the others."""
    found = {**keywords, **flags}
    for name in keywords.keys() & flags.keys() & DECLARED.keys():
        if DECLARED[name].adds_to_a_job_file:
            listed = values.texts(name, keywords[name])
            known = set(map(absolute_input, listed))
            found[name] = [*listed, *(e for e in flags[name] if absolute_input(e) not in known)]
    return found
