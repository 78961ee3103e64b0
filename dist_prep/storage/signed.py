"""Names that prove that dist_prep made them, for the temporary files that no manifest lists.

Such a name ends in a checksum of its own start, as in `lock-4f1d0c52`. Nobody gives a file such a
name by accident, so a job may clear its leftovers from a folder that also holds a user's files.
"""

import os
import re
import zlib

from dist_prep.storage import store

# After the checksum may come `.XXXXXXXX.partial`, which `replace_file` adds while it writes.
_SIGNED = re.compile(r"(?P<stem>[a-z][-\w]*)-[0-9a-f]{8}(?P<ending>\.[0-9a-f]{8}\.partial)?")


def signed(stem: str) -> str:
    """The name for `stem`, which starts with its kind, as in `part-…` or `tmp-…`."""
    return f"{stem}-{zlib.crc32(b'dist_prep ' + os.fsencode(stem)):08x}"


def is_signed(name: str) -> bool:
    match = _SIGNED.fullmatch(name)
    return match is not None and name == signed(match["stem"]) + (match["ending"] or "")


def signed_paths(folder: str, *kinds: str) -> list[str]:
    """What we made in a folder, of these kinds or else of any. A missing folder holds nothing."""
    try:
        names = store.children(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [
        os.path.join(folder, name)
        for name in names
        if is_signed(name) and (not kinds or name.partition("-")[0] in kinds)
    ]
