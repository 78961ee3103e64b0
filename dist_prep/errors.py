"""The errors that users see. Each message names its cause and a way forward."""

import errno
import importlib
import operator
from types import ModuleType
from typing import Any


class DistPrepError(Exception):
    """A failure that its message explains in full; the commands print it with no traceback."""

    exit_code = 1
    details = ""  # further lines, such as the traceback of a fault in dist_prep itself


class UsageError(DistPrepError, ValueError):
    """An argument that is wrong whatever the data."""

    exit_code = 2


class InputError(DistPrepError):
    """An input that cannot be read as it stands."""


class UnclearFiles(InputError):
    """Which files are meant must be settled. The commands do that by flags, and the loader not."""

    for_the_loader = ""


def unclear_files(
    problem: str, by_flags: str, by_arguments: str = "Name the files, by a glob or a meta file"
) -> UnclearFiles:
    error = UnclearFiles(f"{problem}. {by_flags}.")
    error.for_the_loader = f"{problem}. {by_arguments}."
    return error


class FormatError(DistPrepError):
    """A stored file that is damaged, or newer than this release."""


class ConflictError(DistPrepError):
    """A file or an object is not in the state that a conditional write expected."""


class AccessRefused(DistPrepError):
    """A server does not allow a request with these credentials."""


class Stopped(DistPrepError):
    """A signal ended the job, and the same command continues it."""

    exit_code = 75

    def __init__(self, message: str = "stopped by a signal. Run the same command to continue."):
        super().__init__(message)


def explain(error: OSError) -> DistPrepError:
    """Word an operating-system error for the user."""
    where = f"{error.filename}: " if error.filename else ""
    advice = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        advice = " Make room and run the same command again; finished work is kept."
    elif error.errno in (errno.EACCES, errno.EROFS):
        advice = " Check the permissions, or choose another path."
    return DistPrepError(f"{where}{error.strerror or error}.{advice}")


def check_version(path: object, found: int, known: int) -> None:
    """Refuse a format version that this release cannot read."""
    if found > known:
        raise FormatError(
            f"{path}: format version {found} is newer than this release reads ({known}). "
            "Upgrade dist_prep; if it is current, the file is damaged."
        )
    if found < 1:
        raise damaged(path, f"it claims format version {found}")


def damaged(path: object, why: str) -> FormatError:
    return FormatError(f"{path}: damaged: {why}. Restore it from a copy, or make it again.")


def conflict(path: str) -> ConflictError:
    return ConflictError(f"{path}: another job has written it meanwhile. Run this one again.")


def changed_meanwhile(path: object) -> InputError:
    return InputError(
        f"{path}: changed while it was being read. Wait until it is complete, then run again."
    )


def check_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}. Choose from {', '.join(map(repr, choices))}.")


def require(module: str, extra: str, purpose: str, package: str = "") -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = package or module.partition(".")[0]
        raise DistPrepError(
            f"{purpose} needs {name} ({error}). Install it: pip install {name} "
            f"(or pip install '.[{extra}]' in the dist_prep folder)."
        ) from None


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number from {least} up.")
    return operator.index(value)
