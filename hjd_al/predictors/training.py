"""The fine-tuning loop, in a single process or distributed by `accelerate launch`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, get_linear_schedule_with_warmup

from hjd_al.config.estimator_settings import PredictorSettings
from hjd_al.errors import ModelError
from hjd_al.models import checkpoints, distributed
from hjd_al.predictors.base import PredictorContext
from hjd_al.progress import Progress

LossFunction = Callable[[Any, Any, Sequence[Any], torch.device], torch.Tensor]  # (model, tokenizer, batch, device)


@dataclass(frozen=True)
class TrainingSchedule:
    epochs: int
    learning_rate: float
    batch_size: int

    def with_overrides(self, settings: PredictorSettings) -> TrainingSchedule:
        """Return this schedule with the values that `settings` specifies."""
        return TrainingSchedule(
            self.epochs if settings.epochs is None else settings.epochs,
            settings.learning_rate or self.learning_rate,
            settings.batch_size or self.batch_size,
        )


@dataclass(frozen=True)
class TrainingJob:
    """A fine-tuning job. It is sent to other processes, so its functions must be importable by name."""

    name: str
    model: str
    build_model: Callable[[str], Any]  # from a checkpoint directory
    compute_loss: LossFunction
    examples: Sequence[Any]
    schedule: TrainingSchedule
    seed: int
    output_directory: Path

    def __call__(self, progress: Progress) -> None:
        gpus = range(torch.cuda.device_count())
        with torch.random.fork_rng(devices=gpus):  # preserves the caller's random state
            torch.manual_seed(self.seed)
            self._train_model(progress)

    def _train_model(self, progress: Progress) -> None:
        accelerator = distributed.get_accelerator()
        _, dtype = checkpoints.select_device_and_dtype()
        with accelerator.main_process_first(), checkpoints.open_checkpoint(self.model, progress) as directory:
            tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
            model = self.build_model(directory)
        # A few hundred items use few of the token embeddings, but updating them takes much of each step.
        model.get_input_embeddings().requires_grad_(False)
        shuffle_generator = torch.Generator().manual_seed(self.seed)
        examples: Any = self.examples
        batches = DataLoader(
            examples, self.schedule.batch_size, shuffle=bool(examples), collate_fn=list, generator=shuffle_generator
        )
        model, batches = accelerator.prepare(model.train(), batches, device_placement=[True, False])
        trainable_parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(trainable_parameters, self.schedule.learning_rate, weight_decay=0, fused=True)
        step_count = self.schedule.epochs * len(batches)
        scheduler = get_linear_schedule_with_warmup(optimizer, 0, step_count)
        with progress.step(self.name, step_count) as advance:
            for batch in (batch for _ in range(self.schedule.epochs) for batch in batches):
                with torch.autocast(accelerator.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                    loss = self.compute_loss(model, tokenizer, batch, accelerator.device)
                if not loss.isfinite():
                    raise ModelError(f"Fine-tuning {self.model} diverged. Lower predictor.learning_rate.")
                accelerator.backward(loss)
                torch.nn.utils.clip_grad_norm_(trainable_parameters, 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad(set_to_none=False)  # reallocating the gradients is slower
                advance(1)
        if accelerator.is_main_process:
            accelerator.unwrap_model(model).save_pretrained(self.output_directory)
            tokenizer.save_pretrained(self.output_directory)
        accelerator.free_memory()


def fine_tune_model(
    context: PredictorContext,
    name: str,
    build_model: Callable[[str], Any],
    compute_loss: LossFunction,
    examples: Sequence[Any],
    default_schedule: TrainingSchedule,
    output_directory: Path,
) -> None:
    """Fine-tune `predictor.model` on all processes, as the progress step `name`, and save it in `output_directory`."""
    settings = context.settings
    schedule = default_schedule.with_overrides(settings.predictor)
    job = TrainingJob(
        name, settings.predictor_model, build_model, compute_loss, examples, schedule, settings.seed, output_directory
    )
    distributed.run_on_all_processes(job, context.progress)


def compute_soft_label_loss(logits: torch.Tensor, mjds: Sequence[Sequence[float]]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), torch.tensor(mjds, device=logits.device))


def load_trainable_model(auto_class: Any, directory: str, **options: Any) -> Any:
    return auto_class.from_pretrained(
        directory, dtype=torch.float32, trust_remote_code=False, **checkpoints.SAFE_LOAD_OPTIONS, **options
    )
