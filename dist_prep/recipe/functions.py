"""The user's `--map` function: finding it, and telling whether it has changed."""

import functools
import hashlib
import importlib
import os
import pickle
import runpy
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from dist_prep.errors import UsageError

Function = Callable[[Any], Any]
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_WRAPPERS = staticmethod | classmethod | type(functools.cache(len))


def load_function(given: str | Function) -> Function:
    """MODULE:FUNCTION, where the working directory is searched too; or FILE.py:FUNCTION."""
    if callable(given):
        return given
    module, _, name = given.rpartition(":")
    if not module:
        raise UsageError(f"--map is {given!r}. Give MODULE:FUNCTION, as in clean:to_text.")
    sys.path.append(os.getcwd())
    try:
        if module.endswith(".py"):
            found = runpy.run_path(module)[name]
        else:
            found = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise UsageError(f"--map {given}: cannot load it: {error!r:.200}.") from None
    if not callable(found):
        raise UsageError(f"--map {given}: is not a function.")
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


def _of_class(kind: type) -> list[Any]:
    """Of a class of the user's own, its constants and its bases count too."""
    members = vars(kind)
    found = [kind.__qualname__, [each for each in members.values() if type(each) is FunctionType]]
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if kind.__module__ == "__main__" or (path and not path.startswith(INSTALLED)):
        plain = str | bytes | int | float | list | tuple | dict | set | frozenset | _WRAPPERS
        plain |= property | functools.cached_property
        named = ((name, each) for name, each in members.items() if not name.startswith("__"))
        found += [[pair for pair in named if isinstance(pair[1], plain)], kind.__bases__]
    return found


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    """Its code, and the values and the user's own modules that this names."""
    if isinstance(value, str | bytes | int | float | None):
        yield repr(value).encode("utf-8", "backslashreplace")
        return
    if id(value) in seen:
        return
    seen[id(value)], inner = value, list[Any]()
    if isinstance(value, FunctionType):
        codes = list(_codes(value.__code__))
        source = _source(value.__code__.co_filename)
        inner = [
            source or [each.co_code for each in codes],
            value.__qualname__,
            codes[0].co_firstlineno,
        ]
        inner += [
            [each.co_names, [c for c in each.co_consts if type(c) is not CodeType]]
            for each in codes
            if not source
        ]
        if not value.__code__.co_filename.startswith(INSTALLED):
            names = (name for each in codes for name in each.co_names)
            inner += [value.__globals__[name] for name in names if name in value.__globals__]
        inner += [value.__defaults__, value.__kwdefaults__]
        inner += map(_contents, value.__closure__ or ())
    elif isinstance(value, ModuleType):
        path = getattr(value, "__file__", None) or INSTALLED[0]
        inner = [value.__name__, None if path.startswith(INSTALLED) else _source(path)]
    elif isinstance(value, functools.partial):
        inner = [value.func, value.args, value.keywords]
    elif isinstance(value, _WRAPPERS):
        inner = [cast(Any, value).__wrapped__]
    elif isinstance(value, property | functools.cached_property):
        inner = [value.fget if isinstance(value, property) else value.func]
    elif isinstance(value, MethodType):
        inner = [value.__func__, value.__self__]
    elif isinstance(value, set | frozenset):
        inner = sorted(value, key=repr)
    elif isinstance(value, list | tuple | dict):
        inner = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, type):
        inner = _of_class(value)
    else:
        inner = [type(value)]
        try:
            yield pickle.dumps(value, 4)
        except Exception:
            yield os.urandom(16)  # it cannot be known, so no old work is used
    yield b"(%d" % len(inner)
    for each in inner:
        yield from _parts(each, seen)


def function_identity(function: Function) -> str:
    """Its name and a hash. Nothing is ever imported by this name."""
    found = hashlib.sha256(b"\0".join(_parts(function, {}))).hexdigest()[:16]
    return f"{getattr(function, '__qualname__', type(function).__name__)} {found}"
