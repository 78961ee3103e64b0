"""Saving a loader's state every so many steps, with no communication between ranks."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dist_prep.errors import DistPrepError, damaged, whole_number
from dist_prep.loader.loader import Loader
from dist_prep.loader.state import SHARED, needs_all_ranks
from dist_prep.storage.files import remove, replace_file
from dist_prep.storage.paths import StrPath, absolute

_STATE_START = json.dumps({SHARED: "{"}).encode().removesuffix(b'"}')


class Checkpoints:
    """Iterates over a loader, from the latest complete checkpoint in `folder` or from `step`.

        >>> batches = Checkpoints(loader, "run/data", every=1000)
        >>> for batch in batches:
        ...     train(batch, step=batches.step)

    `step` counts the batches delivered. A state is saved when the next batch is asked for, so it
    never covers one that was not trained on. It is complete once every rank's file is there.
    """

    def __init__(
        self, loader: Loader, folder: StrPath, *, every: int, keep: int = 3, step: int | None = None
    ) -> None:
        self._loader, self._folder = loader, absolute(folder)
        self._every, self._keep = whole_number("every", every, 1), whole_number("keep", keep, 1)
        os.makedirs(self._folder, exist_ok=True)
        complete = self._complete()
        self.step = max(complete, default=0) if step is None else step
        if self.step and self.step not in complete:
            raise DistPrepError(
                f"{self._folder}: has no complete step {step}, only {sorted(complete)}."
            )
        if self.step:
            paths = complete[self.step]
            first = _read(paths[0])
            others = map(_read, paths[1:]) if needs_all_ranks(first) else ()
            loader.load_state_dict([first, *others])
        # Later saves are removed only after the state has loaded. Each rank removes its share.
        for later, ranks, path in list(self._saves()):
            for rank in range(loader.rank, ranks if later > self.step else 0, loader.world_size):
                _remove_state(os.path.join(path, f"rank-{rank}.json"))

    def _saves(self) -> Iterator[tuple[int, int, str]]:
        """(step, world size, folder)."""
        for name in os.listdir(self._folder):
            if found := re.fullmatch(r"step-(\d+)-on-(\d+)", name):
                yield int(found[1]), int(found[2]), os.path.join(self._folder, name)

    def _complete(self) -> dict[int, list[str]]:
        complete = {}
        for step, ranks, folder in sorted(self._saves()):
            names = [f"rank-{rank}.json" for rank in range(ranks)]
            with suppress(FileNotFoundError):
                if set(os.listdir(folder)).issuperset(names):
                    complete[step] = [os.path.join(folder, name) for name in names]
        return complete

    def save(self) -> None:
        """Save now. Every rank must do so at the same step."""
        loader = self._loader
        folder = os.path.join(self._folder, f"step-{self.step:08d}-on-{loader.world_size}")
        os.makedirs(folder, exist_ok=True)
        data = json.dumps(loader.state_dict()).encode()
        path = os.path.join(folder, f"rank-{loader.rank}.json")
        if os.path.lexists(path) and not _is_state(path):
            raise DistPrepError(
                f"{path}: is not a loader's state. Move it, or choose another folder."
            )
        replace_file(path, data)
        if loader.rank == 0:
            kept = sorted(step for step in self._complete() if step <= self.step)[-self._keep :]
            for step, ranks, old in list(self._saves()):
                if len(kept) == self._keep and step < kept[0]:
                    for rank in range(ranks):
                        _remove_state(os.path.join(old, f"rank-{rank}.json"))
                    with suppress(OSError):  # the user may keep the model's files there too
                        os.rmdir(old)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            self.step += 1
            yield batch
            if self.step % self._every == 0:
                self.save()


def _is_state(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(_STATE_START)) == _STATE_START
    return False


def _remove_state(path: str) -> None:
    if _is_state(path):
        remove(path)


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return json.load(file)
        except ValueError as error:
            raise damaged(path, str(error)) from None
