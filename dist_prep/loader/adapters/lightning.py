"""The loader under Lightning.

A batch counts as trained on once an optimizer step has followed it. So a checkpoint that is taken
in the middle of a step, or between accumulated batches, goes back to that step's first batch.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback, LightningDataModule

from dist_prep.errors import UsageError
from dist_prep.loader.adapters.feed import Feed, fit_to, for_validation
from dist_prep.loader.hosts import SEEK
from dist_prep.loader.loader import Loader


class _Training(Feed):
    """The training batches, and which of them Lightning has trained on."""

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader, ahead=True)
        self.trainer: Any = None
        self.epoch = 0  # Lightning's
        self.epoch_start = 0  # the sample at which that epoch began
        self._begun = 0  # batches since the last optimizer step
        self._step = 0  # the optimizer steps before those batches

    def begin_batch(self) -> None:
        self.catch_up()
        if not self._begun:
            self._step = self.trainer.global_step
        self._follow_epoch()
        self._begun += 1

    def catch_up(self, *, epoch_is_over: bool = False) -> None:
        if self._begun and (epoch_is_over or self.trainer.global_step != self._step):
            step = self.trainer.lightning_module.training_step
            takes_its_own = "dataloader_iter" in inspect.signature(step).parameters
            self.used(self.unused if takes_its_own else self._begun)
            self._begun = 0

    def state_dict(self) -> dict[str, str]:
        self.catch_up()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, str]) -> None:
        super().load_state_dict(state_dict)
        self._begun = 0

    def __iter__(self) -> Iterator[Any]:
        self.catch_up()
        self._begun = 0
        return self._batches()

    def _batches(self) -> Iterator[Any]:
        self._follow_epoch()
        if not self.is_at_end:
            yield from super().__iter__()

    def _follow_epoch(self) -> None:
        """Begin the next pass once Lightning has begun its next epoch, and no sooner.

        A checkpoint of a pass's last batch may resume in either epoch.
        """
        if self.epoch != self.trainer.current_epoch:
            if self.is_at_end:
                self.loader.position.begin_next_pass()
            self.epoch, self.epoch_start = self.trainer.current_epoch, self.next_sample

    def batches_into_epoch(self) -> int:
        """How far Lightning's epoch has come, in batches of today's size and number of ranks."""
        rows, stop = self.loader.rows_per_step, self.loader.position.stop
        if stop is not None and not self.epoch_start:
            return len(self.loader) - -(-(stop - self.next_sample) // rows)
        accumulated = int(self.trainer.accumulate_grad_batches)
        return -(-(self.next_sample - self.epoch_start) // (rows * accumulated)) * accumulated


class _Passes(_Training):
    """A finite pass for each of Lightning's epochs."""

    def __len__(self) -> int:
        return len(self.loader)


class _Watcher(Callback):  # type: ignore[misc]
    """Tells the feed what Lightning does, and Lightning where the feed stands."""

    def __init__(self, feed: _Training, state_key: str) -> None:
        self._feed, self._module_key = feed, state_key

    def on_train_batch_start(self, *_: Any) -> None:
        self._feed.begin_batch()

    def on_train_epoch_end(self, trainer: Any, _: Any) -> None:
        self._feed.catch_up(epoch_is_over=not trainer.should_stop)

    def on_load_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning ends an epoch, and a step, by its count of batches. Make that count true."""
        feed, loop = self._feed, checkpoint.get("loops", {}).get("fit_loop")
        if not loop or trainer.state.fn != "fit":
            return
        if self._module_key not in checkpoint:
            if not feed.loader.position.was_set:
                raise UsageError(f"this checkpoint was not saved with a LoaderModule. {SEEK}.")
            feed.epoch = checkpoint["epoch"]
        loop["state_dict"].pop("combined_loader", None)  # Lightning's own copy of the position
        progress, done = loop["epoch_loop.batch_progress"], feed.batches_into_epoch()
        total, current = progress["total"], progress["current"]
        if current["ready"] != done and not feed.is_at_end:
            progress["is_last_batch"] = False
        # After a checkpoint at the end of a batch, Lightning itself counts that one as completed.
        at_batch_end = total["ready"] == total["processed"] == total["completed"] + 1
        current.update(ready=done, started=done, processed=done, completed=done - int(at_batch_end))


class LoaderModule(LightningDataModule):  # type: ignore[misc]
    """Pass it to `fit` as the `datamodule`. Lightning's checkpoints then hold the position."""

    def __init__(self, train: Loader, validation: Loader | None = None) -> None:
        super().__init__()
        self._train = _Training(train) if train.position.stop is None else _Passes(train)
        self._validation = validation

    def setup(self, stage: str) -> None:
        trainer = self._train.trainer = self.trainer
        fit_to(trainer.lightning_module, self._train.loader, self._validation)
        if place := trainer.distributed_sampler_kwargs:  # a tensor-parallel group shares its rows
            for loader in self._train.loader, self._validation or self._train.loader:
                loader.position.take_place((place["rank"], place["num_replicas"]))
        others = [each for each in trainer.callbacks if not isinstance(each, _Watcher)]
        trainer.callbacks = [_Watcher(self._train, type(self).__qualname__), *others]

    def train_dataloader(self) -> Feed:
        return self._train

    def val_dataloader(self) -> Feed | list[Feed]:
        return for_validation(self._validation) if self._validation else []

    def state_dict(self) -> dict[str, Any]:
        feed = self._train
        return {"loader": feed.state_dict(), "epoch": feed.epoch, "epoch_start": feed.epoch_start}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        feed = self._train
        feed.epoch, feed.epoch_start = state_dict["epoch"], state_dict.get("epoch_start", 0)
        feed.load_state_dict(state_dict["loader"])
