"""What the trainers' adapters share: a loader whose position is what was trained on."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dist_prep.errors import UsageError
from dist_prep.loader.loader import Loader
from dist_prep.loader.stream import Cursors
from dist_prep.loader.topology import has_process_group


def fit_to(model: Any, *loaders: Loader | None) -> None:
    """A `transformers` model shifts the labels itself, and parts documents only with no cache."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    modules = model.modules() if hasattr(model, "modules") else ()
    if inner := next((each for each in modules if isinstance(each, base)), None):
        inner.config.use_cache = inner.config.get_text_config().use_cache = False
        for loader in filter(None, loaders):
            loader._collator = replace(loader._collator, shift_labels=False, mask_boundaries=True)


def for_validation(loader: Loader) -> "SizedFeed":
    if loader._stop is None:
        raise UsageError("a loader for validation must end. Pass epochs=1.")
    loader._restart = True
    return SizedFeed(loader)


class Feed:
    """If the trainer reads `ahead`, it calls `used` for the batches that it has trained on."""

    def __init__(self, loader: Loader, *, ahead: bool = False) -> None:
        self.loader, self.batch_size, self._ahead = loader, loader._batch_size, ahead
        self._places: deque[tuple[int, Cursors]] = deque()  # before each batch not yet used

    def __iter__(self) -> Iterator[Any]:
        loader = self.loader
        if self._places:  # give back what was read and not used
            sample, cursors = self._places[0]
            loader._move(sample, loader._phases_to(sample), cursors)
            self._places.clear()
        if loader._finished and not loader._restart:
            loader._begin_next_pass()
        batches = loader._iterate()
        loader._settle()
        while True:
            before = loader._sample, copy.deepcopy(loader._cursors)
            if (batch := next(batches, None)) is None:
                return
            self._places.extend([before] * self._ahead)
            yield batch

    @property
    def unused(self) -> int:
        """How many batches were read and not yet trained on."""
        return len(self._places)

    @property
    def position(self) -> int:
        """The first sample that has not been trained on."""
        return self._places[0][0] if self._places else self.loader._sample

    def used(self, batches: int) -> None:
        for _ in range(batches):
            self._places.popleft()

    def state_dict(self) -> dict[str, str]:
        """Every rank must call it, and each gets the state of all."""
        loader = self.loader
        state = loader._state_at(*self._places[0]) if self._places else loader.state_dict()
        if len(state) > 1 and loader.world_size > 1 and has_process_group():
            distributed = sys.modules["torch.distributed"]
            states: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(states, state)
            return {name: value for each in states for name, value in each.items()}
        return state

    def load_state_dict(self, state_dict: dict[str, str]) -> None:
        self.loader.load_state_dict(state_dict)
        self._places.clear()


class SizedFeed(Feed):
    def __len__(self) -> int:
        return len(self.loader)
