"""An export to a bucket: each file is made on the rank's own disk, and sent whole."""

import os
from collections.abc import Iterator

from dist_prep.storage import store, writing


def files_under(folder: str) -> Iterator[str]:
    """The paths below a folder, on a disk or in a bucket."""
    with store.listed_once():
        names = store.children(folder) if store.is_folder(folder) else []
        inner = {name for name in names if store.is_folder(os.path.join(folder, name))}
    for name in names:
        if name in inner:
            yield from (f"{name}/{each}" for each in files_under(os.path.join(folder, name)))
        else:
            yield name


def upload(folder: str, url: str) -> None:
    for name in list(files_under(folder)):
        writing.place(os.path.join(folder, name), f"{url}/{name}")
