"""The user's `--map` function: finding it, and what its code says about it.

Its hash covers its code, and the plain values and the user's own objects that this names. What a
library's object holds is left to the files that the code names, and to a sample of the results.
"""

import ast
import functools
import hashlib
import importlib
import os
import pickle
import re
import runpy
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from dist_prep.errors import UsageError

Function = Callable[[Any], Any]
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_RUN_NAME = "<run_path>"  # of a module that is given by its file
_MOST_VALUES_TRIED = 1000  # as paths; a blocklist may have millions
_PLAIN_VALUES = (re.Pattern, PurePath, date, timedelta, Decimal, Fraction, range, np.ndarray)
_WRAPPERS = staticmethod | classmethod | type(functools.cache(len))


def load_function(given: str | Function, flag: str = "--map") -> Function:
    """MODULE:FUNCTION, where the working directory is searched too; or FILE.py:FUNCTION."""
    if callable(given):
        return given
    module, _, name = given.rpartition(":")
    if not module:
        raise UsageError(f"{flag} is {given!r}. Give MODULE:FUNCTION, as in clean:to_text.")
    sys.path.append(os.getcwd())
    try:
        if module.endswith(".py"):
            found = runpy.run_path(module)[name]
        else:
            found = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UsageError(f"{flag} {given}: cannot load it: {error!r:.200}.") from None
    if not callable(found):
        raise UsageError(f"{flag} {given}: is not a function.")
    return cast(Function, found)


def _source(path: str | None) -> bytes | None:
    if not path or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return file.read()


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes(each) if isinstance(each, CodeType) else ()


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable is not set yet
        return None


def _is_the_users(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if path or kind.__module__ in sys.builtin_module_names:
        return bool(path and not path.startswith(INSTALLED))
    return kind.__module__ in ("__main__", _RUN_NAME)


def _inside_a_function(function: FunctionType) -> list[Any]:
    codes, source = list(_codes(function.__code__)), _source(function.__code__.co_filename)
    inner: list[Any] = [
        source or [each.co_code for each in codes],
        function.__qualname__,
        codes[0].co_firstlineno,
    ]
    if not source:
        for code in codes:
            inner.append([code.co_names, [c for c in code.co_consts if type(c) is not CodeType]])
    if not function.__code__.co_filename.startswith(INSTALLED):
        names = (name for each in codes for name in each.co_names)
        inner += [function.__globals__[name] for name in names if name in function.__globals__]
    inner += [function.__defaults__, function.__kwdefaults__]
    return [*inner, *map(_contents, function.__closure__ or ())]


def _inside(value: Any) -> list[Any]:
    """The values that make it up. Of a library's object, such as a model, only the type counts."""
    if isinstance(value, FunctionType):
        return _inside_a_function(value)
    if isinstance(value, ModuleType):
        path = getattr(value, "__file__", None) or INSTALLED[0]
        return [value.__name__, None if path.startswith(INSTALLED) else _source(path)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, _WRAPPERS):
        return [cast(Any, value).__wrapped__]
    if isinstance(value, property | functools.cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple | dict):
        return list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, type):
        members = vars(value).values()
        if _is_the_users(value):
            return [value.__qualname__, list(members), value.__bases__]
        return [value.__qualname__, [each for each in members if type(each) is FunctionType]]
    if _is_the_users(type(value)):
        slots = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
        return [type(value), getattr(value, "__dict__", None), slots]
    return [type(value)]


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if isinstance(value, str | bytes | int | float | None):
        seen[id(value)] = value
        yield repr(value).encode("utf-8", "backslashreplace")
        return
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, _PLAIN_VALUES):
        yield pickle.dumps(value, 4)
    yield b"(%d" % len(inner := _inside(value))
    for each in inner:
        yield from _parts(each, seen)


def function_identity(function: Function) -> str:
    """Its name and a hash. Nothing is ever imported by this name."""
    hasher, parts = hashlib.sha256(), _parts(function, {})
    hasher.update(next(parts))
    for part in parts:
        hasher.update(b"\0" + part)
    return f"{getattr(function, '__qualname__', type(function).__name__)} {hasher.hexdigest()[:16]}"


def _definitions(source: bytes) -> dict[str, list[ast.AST]]:
    """For each name in a file, the code that gives it a value."""
    found = defaultdict[str, list[ast.AST]](list)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name].append(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.withitem):
            for target in ast.walk(node):
                if isinstance(target, ast.Name | ast.Attribute) and type(target.ctx) is ast.Store:
                    found[target.id if isinstance(target, ast.Name) else target.attr].append(node)
    return found


def _texts_behind(function: FunctionType) -> set[str]:
    """The texts in its code, and in the code that made its variables: `MODEL = load("a.bin")`."""
    codes = list(_codes(function.__code__))
    texts = {each for code in codes for each in code.co_consts if isinstance(each, str)}
    waiting = [name for code in codes for name in code.co_names + code.co_freevars]
    with suppress(SyntaxError, ValueError):  # the file may be no Python, or may have been edited
        definitions = _definitions(_source(function.__code__.co_filename) or b"")
        while waiting:
            for node in chain.from_iterable(map(ast.walk, definitions.pop(waiting.pop(), ()))):
                if isinstance(node, ast.Name):
                    waiting.append(node.id)
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    texts.add(node.value)
    return texts


def named_files(function: Function) -> list[str]:
    """The files whose paths its code spells out, from the working directory or the code's own."""
    reached, paths = dict[int, Any](), set[str]()
    deque(_parts(function, reached), maxlen=0)
    for value in reached.values():
        if isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(INSTALLED):
            folders = "", os.path.dirname(value.__code__.co_filename)
            paths |= {os.path.join(at, text) for text in _texts_behind(value) for at in folders}
    values = (each for each in reached.values() if isinstance(each, str | PurePath))
    paths.update(map(str, islice(values, _MOST_VALUES_TRIED)))
    return sorted({os.path.normpath(path) for path in paths if os.path.isfile(path)})
