"""Run a corpus through the command line. Model outputs are cached, so an interrupted benchmark resumes."""

import argparse
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from hjd_al.task import Explanation
from hjd_al.util.arrays import Floats
from scripts.benchmarks.corpora import Corpus, CorpusRecord
from scripts.cli_helpers import read_jsonl, run_hjd_al, run_hjd_al_json, write_jsonl

DEFAULT_DRAW_COUNT = 20


class BenchmarkContext:
    def __init__(self, data_directory: Path, output_directory: Path, draw_count: int = DEFAULT_DRAW_COUNT) -> None:
        self.data_directory = data_directory
        self.output_directory = output_directory
        self.draw_count = draw_count
        self.cache_directory = Path(
            os.environ.setdefault(CACHE_ENVIRONMENT_VARIABLE, str(output_directory.resolve() / "cache"))
        )

    def create_empty_directory(self, name: str) -> Path:
        directory = self.output_directory / name
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        return directory

    def create_project(self, name: str, corpus: Corpus, *settings: str) -> Path:
        """Create an empty project for the task of `corpus`, and return its directory."""
        directory = self.create_empty_directory(name)
        if "preset" not in corpus.task and not any(setting.startswith("encoder.model=") for setting in settings):
            settings = (f"encoder.model={SENTENCE_MODEL}", *settings)
        run_hjd_al("init", directory, *corpus.init_arguments, *(f"--set={setting}" for setting in settings))
        return directory

    def create_updated_project(
        self, name: str, corpus: Corpus, *settings: str, model_explanations: bool = False
    ) -> Path:
        """Create a project with the items and votes of `corpus`, update it, and return its directory.

        The project never receives the reference votes.
        """
        directory = self.create_project(name, corpus, *settings)
        run_hjd_al("-C", directory, "add", write_items(directory / "items.jsonl", corpus.records))
        votes = ({"item_id": record.id, **asdict(vote)} for record in corpus.records for vote in record.votes)
        flags = ["--model-explanations"] * model_explanations
        run_hjd_al("-C", directory, "add-votes", write_jsonl(directory / "votes.jsonl", votes), *flags)
        run_hjd_al("-C", directory, "update")
        return directory


def build_model_settings(corpus: Corpus, *, use_judge: bool, encoder_model: str) -> dict[str, str]:
    """Return settings without an explainer. A preset keeps its own encoder instead of `encoder_model`."""
    settings = {"explainer.model": ""} | ({} if use_judge else {"judge.model": ""})
    return settings if "preset" in corpus.task else settings | {"encoder.model": encoder_model}


def write_items(path: Path, records: Iterable[CorpusRecord]) -> Path:
    return write_jsonl(path, ({"id": record.id, **record.fields} for record in records))


def write_reference_crowd(path: Path, records: Iterable[CorpusRecord]) -> Path:
    def build_row(record: CorpusRecord) -> dict[str, Any]:
        explanations = [{"label": vote.label, "text": vote.explanation} for vote in record.votes if vote.explanation]
        named_votes = [{"annotator": vote.annotator, "label": vote.label} for vote in record.reference_votes]
        return {
            "id": record.id,
            **record.fields,
            "votes": named_votes or record.reference_counts,
            "explanations": explanations,
        }

    return write_jsonl(path, map(build_row, records))


def run_predict_command(directory: Path, corpus: Corpus) -> Floats:
    run_hjd_al(
        "-C",
        directory,
        "predict",
        write_items(directory / "new.jsonl", corpus.records),
        "--out",
        directory / "predicted.jsonl",
    )
    return np.array([list(row["prediction"].values()) for row in read_jsonl(directory / "predicted.jsonl")])


def run_evaluate_command(directory: Path, records: Sequence[CorpusRecord]) -> Any:
    return run_hjd_al_json("-C", directory, "evaluate", write_reference_crowd(directory / "crowd.jsonl", records))


def export_results(directory: Path) -> tuple[Floats, list[list[Explanation]]]:
    """Export the project, and return its MJDs, shape (n_items, n_labels), and each item's explanations."""
    run_hjd_al("-C", directory, "export", directory / "export.jsonl")
    rows = read_jsonl(directory / "export.jsonl")
    mjds = np.array([list(row["mjd"].values()) for row in rows])
    return mjds, [[Explanation(**explanation) for explanation in row["explanations"]] for row in rows]


def print_row(*cells: object) -> None:
    """Print `cells` as one row of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def main(description: str | None, benchmarks: Mapping[str, Callable[[BenchmarkContext], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the directory with the public data sets")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the projects and the cache")
    parser.add_argument(
        "--draws", type=int, default=DEFAULT_DRAW_COUNT, help="for the parts that average over teams or draws"
    )
    arguments = parser.parse_args()
    if unknown_names := set(arguments.parts) - set(benchmarks):
        parser.error(f"no such part: {', '.join(unknown_names)}")
    for name in arguments.parts or benchmarks:
        print(f"\n## {name}\n", flush=True)
        benchmarks[name](BenchmarkContext(arguments.data, arguments.out, arguments.draws))
