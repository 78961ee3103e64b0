"""The loader under the `Trainer` of `transformers`."""

import json
import os
from typing import Any

import torch
from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint

from dist_prep.errors import DistPrepError, UsageError
from dist_prep.loader.adapters.feed import Feed, fit_to, follow_accelerate, for_validation
from dist_prep.loader.batches import IGNORE
from dist_prep.loader.loader import Loader
from dist_prep.storage.files import replace_file

_STATE = "dist_prep_loader.json"


class LoaderTrainer(Trainer):  # type: ignore[misc]
    """A `Trainer` whose `train_dataset`, and `eval_dataset` if it likes, are Loaders.

    The loaders set the batch size, and `max_steps` the length of the run.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = [*args[:4], *[None] * 4][:4]
        settings, loader = kwargs.get("args", given[1]), kwargs.get("train_dataset", given[3])
        if not isinstance(loader, Loader) or settings is None or settings.max_steps < 1:
            raise UsageError(
                "LoaderTrainer needs a Loader as train_dataset, and args with max_steps."
            )
        settings.ignore_data_skip = True
        settings.per_device_train_batch_size = loader.collator.size
        self._feed, self._totals = Feed(loader), torch.zeros(2)
        super().__init__(*args, **kwargs)
        follow_accelerate(self.accelerator, loader)

    def get_train_dataloader(self) -> Feed:
        fit_to(self.model, self._feed.loader)
        return self._feed

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        given = self.eval_dataset[given] if isinstance(given, str) else given
        if not isinstance(given, Loader):
            return super().get_eval_dataloader(eval_dataset)
        fit_to(self.model, given)
        follow_accelerate(self.accelerator, given)
        return for_validation(given)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        follow_accelerate(self.accelerator, self._feed.loader)  # DeepSpeed makes its groups late
        return super().get_batch_samples(*args, **kwargs)

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        inputs = {name: v for name, v in inputs.items() if name not in ("sample_ids", "locations")}
        return super().compute_loss(model, inputs | {"use_cache": False}, *args, **kwargs)

    def _prepare_inputs(self, inputs: dict[str, Any]) -> Any:
        return super()._prepare_inputs(
            {name: v for name, v in inputs.items() if name != "locations"}
        )

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Rows have unequal numbers of targets, and filler rows have none."""
        found = super().prediction_step(model, inputs, *args, **kwargs)
        if "sample_ids" in inputs:
            counts = torch.tensor(
                [int((inputs["labels"][:, 1:] != IGNORE).sum())], device=found[0].device
            )
            everywhere = self.args.average_tokens_across_devices and self.model_accepts_loss_kwargs
            weight = (
                self.accelerator.reduce(counts) / self.args.world_size if everywhere else counts
            )
            self._totals += torch.cat([found[0].nan_to_num() * weight, counts]).cpu()
        return found

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        self._totals = torch.zeros(2, dtype=torch.float64)
        output = super().evaluation_loop(dataloader, *args, **kwargs)
        if isinstance(dataloader, Feed):
            loss, count = self.accelerator.reduce(
                self._totals.float().to(self.args.device)
            ).tolist()
            output.metrics[kwargs.get("metric_key_prefix", "eval") + "_loss"] = loss / max(count, 1)
        return output

    def _save_rng_state(self, output_dir: str) -> None:
        """Every rank comes here for each checkpoint that can be resumed."""
        super()._save_rng_state(output_dir)
        state = self._feed.state_dict()
        if self.args.should_save:
            replace_file(os.path.join(output_dir, _STATE), json.dumps(state).encode())

    def train(
        self,
        resume_from_checkpoint: str | bool | None = None,
        *args: Any,
        new_seq_len: bool = False,
        **kwargs: Any,
    ) -> Any:
        folder = resume_from_checkpoint
        folder = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        if folder:
            if not os.path.isfile(path := os.path.join(folder, _STATE)):
                raise DistPrepError(
                    f"{path}: is missing, so the data's position is unknown. "
                    "Resume from a checkpoint that LoaderTrainer wrote."
                )
            with open(path, "rb") as file:
                self._feed.loader.load_state_dict(json.load(file), new_seq_len=new_seq_len)
        return super().train(resume_from_checkpoint, *args, **kwargs)
