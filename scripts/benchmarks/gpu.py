"""Run each local model on the CPU and on the GPU, and compare the outputs and the times.

The GPU runs twice: in fp32, where only the order of sums may differ from the CPU, and in the dtype that hjd-al selects.
"""

import argparse
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from hjd_al import Project
from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.explanations.generation import ConstrainedFewShotGenerator
from hjd_al.llm.base import Prompt
from hjd_al.models import checkpoints, distributed
from hjd_al.models.encoders import NLI_LABELS
from hjd_al.predictors.base import TrainingSet
from hjd_al.predictors.registry import train_fine_tuned_predictor
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.runtime.context import ProjectContext, create_context
from hjd_al.task import Explanation, Item
from scripts.benchmarks.harness import print_row
from scripts.benchmarks.timing import measure_call
from scripts.cli_helpers import read_jsonl
from scripts.random_checkpoints import save_random_checkpoint

_SAMPLE_PATH = Path(__file__).parents[1] / "sample.jsonl"
_MAX_REASON_TOKENS = 24
_WARM_UP_ITEM_COUNT = 2

type Outputs = NDArray[Any]  # for each item, one row of numbers or one text


@dataclass(frozen=True)
class Workload:
    """One use of a local model. `model_role` is a key of a model set, and `model_setting` names that model."""

    compute_outputs: Callable[[ProjectContext, list[Item]], Outputs]
    model_role: str
    model_setting: str
    settings: Mapping[str, Any] = field(default_factory=dict)


def score_items(context: ProjectContext, items: list[Item]) -> Outputs:
    judge_settings = context.settings.judge
    builder = PromptBuilder(context.settings, judge_settings)
    prompts = [Prompt(builder.build_judge_prompt(item, range(len(NLI_LABELS)))) for item in items]
    with patch("hjd_al.llm.local.letter_scoring.MIN_LETTER_MASS", 0):  # random weights give the letters no probability
        replies = context.models.create_llm_client("judge", judge_settings).score(prompts, len(NLI_LABELS))
    return np.array([reply.scores for reply in replies])


def explain_items(context: ProjectContext, items: list[Item]) -> Outputs:
    generator = ConstrainedFewShotGenerator(context.settings)
    prompts = [
        generator.build_request(item, label, vote_index=0, attempt=0).prompt
        for item, label in zip(items, cycle(NLI_LABELS))
    ]
    client = context.models.create_llm_client("explainer", context.settings.explainer)
    return np.array([r.text for r in client.write(prompts, _MAX_REASON_TOKENS, generator.get_temperature(0), True)])


def classify_pairs(context: ProjectContext, items: list[Item]) -> Outputs:
    settings = context.settings
    return context.models.encoders.encode_items(settings.task, settings.encoder_model, items)[1]["encoder"]


def embed_items(context: ProjectContext, items: list[Item]) -> Outputs:
    return context.models.encoders.embed_texts(context.settings.encoder_model, [item.content for item in items])


def fine_tune_and_predict(context: ProjectContext, items: list[Item]) -> Outputs:
    counts = np.array([list(row["votes"].values()) for row in islice(cycle(read_jsonl(_SAMPLE_PATH)), len(items))])
    explanations: list[Sequence[Explanation]] = [[Explanation(NLI_LABELS[0], item.texts[0], "model")] for item in items]
    training_set = TrainingSet(items, counts / counts.sum(1, keepdims=True), explanations)
    return train_fine_tuned_predictor(context, training_set, fingerprint="")(items).probabilities


WORKLOADS = {
    "judge": Workload(score_items, "judge", "judge.model"),
    "causal judge": Workload(score_items, "explainer", "judge.model"),
    "explainer": Workload(explain_items, "explainer", "explainer.model"),
    "NLI encoder": Workload(classify_pairs, "nli encoder", "encoder.model"),
    "encoder": Workload(embed_items, "encoder", "encoder.model"),
    **{
        kind: Workload(fine_tune_and_predict, role, "predictor.model", {"predictor.kind": kind, "predictor.epochs": 1})
        for kind, role in [("fine-tune", "nli fine-tune"), ("explain-then-predict", "explain-then-predict")]
    },
}


def run_workload(workload: Workload, model: str, item_count: int) -> Outputs:
    """Run `workload` in a new project, so that it loads `model` and finds no cached output."""
    rows = islice(cycle(read_jsonl(_SAMPLE_PATH)), item_count)
    settings = {workload.model_setting: model, **workload.settings}
    with TemporaryDirectory() as directory, Project.create(directory, {"preset": "nli"}, settings=settings) as project:
        project.add(
            {"premise": f"{n}. {row['premise']}", "hypothesis": row["hypothesis"]} for n, row in enumerate(rows)
        )
        context = create_context(project.settings, project.store, project.cache, project.progress, project.folder)
        return workload.compute_outputs(context, list(project.store.items.iter_items()))


@contextmanager
def use_device(device: str, dtype: torch.dtype) -> Iterator[None]:
    """Make hjd-al load and train its models on `device`, in `dtype`."""
    with (
        patch.object(checkpoints, "select_device_and_dtype", return_value=(device, dtype)),
        patch.object(checkpoints, "should_use_int8", return_value=False),
        patch.object(distributed.get_accelerator().state, "device", torch.device(device)),
    ):
        yield


def describe_difference(outputs: Outputs, reference: Outputs) -> str:
    """Return the share of equal texts, or the RMS difference as a share of the reference's spread between items."""
    if outputs.dtype.kind == "U":
        return f"{np.mean(outputs == reference):.0%} equal"
    return f"{np.sqrt(np.mean((outputs - reference) ** 2) / reference.var(0).mean()):.2%} off"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=WORKLOADS, help="all by default")
    parser.add_argument("--items", type=int, default=120)
    parser.add_argument("--models", choices=("default", "small"), default="default")
    parser.add_argument("--random-weights", action="store_true", help="needs only configurations and tokenizers")
    arguments = parser.parse_args()
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE, None)
    gpu, gpu_dtype = checkpoints.select_device_and_dtype()
    if gpu == "cpu":
        parser.error("torch finds no GPU")
    runs = [("cpu", torch.float32), (gpu, torch.float32), (gpu, gpu_dtype)]
    print_row("Workload", *(f"{device}, {dtype}" for device, dtype in runs))
    for name in arguments.parts or WORKLOADS:
        workload = WORKLOADS[name]
        with TemporaryDirectory() as directory:
            model = MODEL_SETS[arguments.models][workload.model_role]
            if arguments.random_weights:
                model = save_random_checkpoint(model, Path(directory))
            results = [_time_workload(workload, model, arguments.items, device, dtype) for device, dtype in runs]
        cells = [f"{seconds:.1f} s, {describe_difference(outputs, results[0][1])}" for seconds, outputs in results]
        print_row(name, *cells)


def _time_workload(
    workload: Workload, model: str, item_count: int, device: str, dtype: torch.dtype
) -> tuple[float, Outputs]:
    with use_device(device, dtype):
        run_workload(workload, model, _WARM_UP_ITEM_COUNT)  # imports, the page cache and the GPU's kernels
        return measure_call(lambda: run_workload(workload, model, item_count))


if __name__ == "__main__":
    main()
