"""What the trainers' adapters share: a loader whose position is what was trained on."""

import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dist_prep.errors import UsageError
from dist_prep.loader.loader import Loader
from dist_prep.loader.position import Bookmark
from dist_prep.loader.state import needs_all_ranks
from dist_prep.loader.topology import has_process_group


def fit_to(model: Any, *loaders: Loader | None) -> None:
    """A `transformers` model shifts the labels itself, and parts documents only with no cache."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    modules = model.modules() if hasattr(model, "modules") else ()
    if inner := next((each for each in modules if isinstance(each, base)), None):
        inner.config.use_cache = inner.config.get_text_config().use_cache = False
        for loader in filter(None, loaders):
            loader.collator = replace(loader.collator, shift_labels=False, mask_boundaries=True)


def follow_accelerate(accelerator: Any, *loaders: Loader) -> None:
    """The ranks of one tensor-, context- or sequence-parallel group must get the same rows."""
    mesh = getattr(accelerator.state, "ds_device_mesh", None)
    if mesh is None:
        mesh = getattr(accelerator, "torch_device_mesh", None)
    if mesh is not None:
        rank, size = 0, 1
        axes = zip(mesh.mesh_dim_names, mesh.get_coordinate(), mesh.shape, strict=True)
        for name, coordinate, length in axes:
            if name.startswith("dp"):
                rank, size = rank * length + coordinate, size * length
        for loader in loaders:
            loader.position.take_place((rank, size))
    elif accelerator.distributed_type == "MEGATRON_LM":
        state = sys.modules["megatron.core.parallel_state"]
        for loader in loaders:
            place = state.get_data_parallel_rank(), state.get_data_parallel_world_size()
            loader.position.take_place(place)


def for_validation(loader: Loader) -> "SizedFeed":
    if loader.position.stop is None:
        raise UsageError("a loader for validation must end. Pass epochs=1.")
    loader.restart = True
    return SizedFeed(loader)


class Feed:
    """If the trainer reads `ahead`, it calls `used` for the batches that it has trained on."""

    def __init__(self, loader: Loader, *, ahead: bool = False) -> None:
        self.loader = loader
        self.batch_size = loader.collator.size
        self._ahead = ahead
        self._places = deque[Bookmark]()  # before each batch that was read and not yet used

    def __iter__(self) -> Iterator[Any]:
        position = self.loader.position
        if self._places:
            position.go_back(self._places[0])
            self._places.clear()
        if position.finished and not self.loader.restart:
            position.begin_next_pass()
        batches = self.loader.batches()
        while True:
            before = position.bookmark()
            if (batch := next(batches, None)) is None:
                return
            if self._ahead:
                self._places.append(before)
            yield batch

    @property
    def unused(self) -> int:
        """How many batches were read and not yet trained on."""
        return len(self._places)

    @property
    def next_sample(self) -> int:
        """The first sample that has not been trained on."""
        return self._places[0].sample if self._places else self.loader.position.sample

    @property
    def is_at_end(self) -> bool:
        return self.next_sample == self.loader.position.stop

    def used(self, batches: int) -> None:
        for _ in range(batches):
            self._places.popleft()

    def state_dict(self) -> dict[str, str]:
        """Every rank must call it, and each gets the state of all."""
        loader = self.loader
        state = loader.position.state_at(self._places[0]) if self._places else loader.state_dict()
        if needs_all_ranks(state) and loader.world_size > 1 and has_process_group():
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
