"""The mixes of files that could be read in two ways. Each stops the job, and names its flag."""

import glob
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from dist_prep.errors import InputError, unclear_files
from dist_prep.inputs import shuffle_mark
from dist_prep.inputs.file_formats import format_named
from dist_prep.inputs.files.names import Choice
from dist_prep.storage import store
from dist_prep.storage.paths import is_url


def _exclusion(root: str, twins: tuple[str, str], paths: Sequence[str]) -> str:
    """A pattern that leaves out one of the twins, and no file that lacks a twin."""
    endings = defaultdict(set)
    for path in paths:
        stem = format_named(path)[0]
        endings[path[len(stem) :]].add(stem)
    dropped, kept = (path[len(format_named(path)[0]) :] for path in reversed(twins))
    for one, other in ((dropped, kept), (kept, dropped)):
        if one and endings[one] <= endings[other] and sum(e.endswith(one) for e in endings) == 1:
            return "*" + one
    return glob.escape(twins[1][len(root) :].strip("/"))


def refuse_twins(root: str, paths: Sequence[str], choice: Choice) -> None:
    """Refuse a file beside a packed or converted copy of it."""
    stems: dict[str, str] = {}
    for path in paths:
        stem, named = format_named(path)
        other = stems.setdefault(stem, path) if named else path
        if other != path and not choice.takes_both(other[len(root) :], path[len(root) :]):
            example = _exclusion(root, (other, path), paths)
            left = sum(not Choice(exclude=(example,)).rejects(each[len(root) :]) for each in paths)
            both = "by naming each in --include" if choice.include else "with --include '*'"
            raise unclear_files(
                f"{other} and {path} may hold the same records",
                f"Leave one out, as with --exclude {shlex.quote(example)}, which takes {left:,} of "
                f"the {len(paths):,} files; or take both {both}",
            )


def outweighed(where: str, example: str, left_out: int, taken: int) -> InputError:
    """The error for a small file that would displace the corpus beside it. Sizes are in bytes."""
    return unclear_files(
        f"{where}: files such as {example} would be left out, and they are larger than what would "
        f"be read ({left_out:,} bytes against {taken:,})",
        "Say which are the data, with --include GLOB or --exclude GLOB",
    )


def mixed_kinds(table: str, other: str) -> InputError:
    return unclear_files(
        f"{table} and {other} are of different kinds, and one may only describe the other",
        "Choose with --include GLOB or --exclude GLOB, or take both with --include '*'",
    )


def is_shuffled_copy(
    path: str, size: int, identities: Container[object], namesakes: Counter[tuple[str, int]]
) -> bool:
    """Whether a file is a shuffle of other inputs. Refuses one that repeats only some of them.

    The inputs are given by their `identities`, and counted in `namesakes` by name and size.
    """
    mark = None if is_url(path) else shuffle_mark.read(path, size)
    unchanged, similar = 0, []
    for name, old_size in ((mark and mark.shuffled_from) or {}).items():
        source = name if is_url(name) else os.path.join(os.path.dirname(path), name)
        now = None if is_url(source) else store.find(source)
        in_place = now is not None and now.identity in identities
        if now and in_place and now.size == old_size:
            unchanged += 1
        key = os.path.basename(name), old_size
        is_also_this_file = key == (os.path.basename(path), size)
        if in_place or namesakes[key] > int(is_also_this_file):
            similar.append(os.path.basename(name))
    if mark and mark.shuffled_from and unchanged == len(mark.shuffled_from):
        return True
    if similar:
        raise unclear_files(
            f"{path}: is a shuffle of {similar[0]}, which is an input too, so records would repeat",
            "Leave one out with --exclude, or take both with --include '*'",
        )
    return False
