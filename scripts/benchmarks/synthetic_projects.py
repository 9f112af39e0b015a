"""Generate input files of any size for each kind of question, and cache the projects that are built from them."""

import shutil
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from hjd_al import Project
from hjd_al.storage.campaign import Selection
from hjd_al.task import join_selected_labels
from hjd_al.util.atomic import replace_atomically
from scripts.benchmarks.stub_models import use_stub_models
from scripts.cli_helpers import write_jsonl

TASKS: dict[str, dict[str, Any]] = {
    "choice": {"labels": ["red", "green", "blue"], "fields": ["text"]},
    "rating": {"kind": "rating", "labels": ["1", "2", "3", "4", "5"], "fields": ["text"]},
    "multi": {"kind": "multi", "labels": ["red", "green", "blue", "grey"], "fields": ["text"]},
    "pair": {"kind": "pair", "labels": ["a", "b"], "fields": ["text_a", "text_b"]},
    "options": {"options": True, "labels": ["A", "B", "C", "D"], "fields": ["text"]},
}
INPUT_FILES = ("items.jsonl", "votes.jsonl", "annotators.jsonl", "scores.jsonl", "crowd.jsonl", "new.jsonl")
VOTES_PER_ITEM = 3
_REFERENCE_VOTES_PER_ITEM = 20
_MAX_REFERENCE_ITEMS = 10_000
_WORDS_PER_TEXT = 20
_ROUND_SIZE = 250


@dataclass(frozen=True)
class ProjectSpec:
    """A project of `item_count` items, of which `voted_count` were sent in rounds and have 3 votes each."""

    kind: str  # a key of `TASKS`
    item_count: int
    voted_count: int
    annotator_count: int = 20

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.item_count}-{self.voted_count}-{self.annotator_count}"

    def create_empty_project(self, directory: Path) -> Project:
        shutil.rmtree(directory, ignore_errors=True)
        return Project.create(directory, TASKS[self.kind] | {"question": "Which?"}, settings={"board.kind": "files"})

    def record_rounds(self, project: Project) -> None:
        """Store the rounds that requested the votes, since the cost of most commands depends on them."""
        campaign = project.store.campaign
        project.store.bindings.get_or_create(backend_kind="files")
        for keys in batched(range(1, self.voted_count + 1), _ROUND_SIZE, strict=False):
            selections = [Selection(key, "train" if key % 7 else "holdout", VOTES_PER_ITEM) for key in keys]
            campaign.add_round(project.settings.model_dump(mode="json"), selections)
            with project.store.transaction():
                campaign.record_tasks({key: key for key in keys})
                project.store.sampling.record_probability(len(keys) / (self.item_count + 1 - keys[0]), by_selector=True)

    def get_input_directory(self, cache_directory: Path) -> Path:
        """Return the directory of `INPUT_FILES`. The crowd and the new items have up to 10,000 rows."""
        if not (directory := cache_directory / f"{self.name}-inputs").exists():
            with replace_atomically(directory) as temporary_path:
                temporary_path.mkdir()
                self._write_input_files(temporary_path)
        return directory

    def get_project_directory(self, cache_directory: Path, *, is_updated: bool = True) -> Path:
        """Return the directory of a project that has imported the input files. Copy it before changing it."""
        inputs = self.get_input_directory(cache_directory)
        if not (directory := cache_directory / self.name).exists():
            with replace_atomically(directory) as temporary_path, self.create_empty_project(temporary_path) as project:
                project.add(inputs / "items.jsonl")
                self.record_rounds(project)
                project.add_votes(inputs / "votes.jsonl")
                project.add_scores(inputs / "scores.jsonl", "classifier")
                project.add_annotators(inputs / "annotators.jsonl")
        if is_updated:
            with Project(directory) as project, use_stub_models():
                project.update()  # does nothing unless the project is new or its fingerprint has changed
        return directory

    def _write_input_files(self, directory: Path) -> None:
        rng = np.random.default_rng(0)
        task = TASKS[self.kind]
        labels = task["labels"]
        vocabulary = np.array(["".join(letters) for letters in rng.choice(list("aeioubdgklmnprst"), (5000, 5))])
        probabilities = rng.dirichlet(np.ones(len(labels)), self.item_count)

        def generate_texts(word_count: int) -> list[str]:
            return list(map(" ".join, rng.choice(vocabulary, (self.item_count, word_count)).tolist()))

        def draw_answers(item_indices: np.ndarray) -> list[str]:
            if self.kind == "multi":
                is_selected = rng.random((len(item_indices), len(labels))) < probabilities[item_indices]
                return [join_selected_labels(np.array(labels)[row].tolist()) for row in is_selected]
            return [labels[index] for index in rng.multinomial(1, probabilities[item_indices]).argmax(1)]

        columns = {"id": list(map(str, range(self.item_count)))}
        columns |= {field: generate_texts(_WORDS_PER_TEXT) for field in task["fields"]}
        columns |= {f"option_{label}": generate_texts(3) for label in labels if task.get("options")}
        items = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        write_jsonl(directory / "items.jsonl", items)

        # A shuffled cycle gives everyone the same number of votes, and links the annotators through shared items.
        vote_items = np.arange(self.voted_count).repeat(VOTES_PER_ITEM)
        cycle_length = self.annotator_count - self.annotator_count % VOTES_PER_ITEM
        cycles = [
            rng.permutation(self.annotator_count)[:cycle_length] for _ in range(len(vote_items) // cycle_length + 1)
        ]
        votes = zip(vote_items.tolist(), np.concatenate(cycles).tolist(), draw_answers(vote_items), strict=False)
        write_jsonl(
            directory / "votes.jsonl",
            ({"item_id": str(item), "annotator": f"person-{key}", "label": label} for item, key, label in votes),
        )
        write_jsonl(
            directory / "annotators.jsonl",
            ({"annotator": f"person-{key}", "region": f"r{key % 3}"} for key in range(self.annotator_count)),
        )
        scores = (0.7 * probabilities + 0.3 * rng.dirichlet(np.ones(len(labels)), self.item_count)).round(4).tolist()
        write_jsonl(
            directory / "scores.jsonl",
            ({"item_id": str(index), **dict(zip(labels, row, strict=True))} for index, row in enumerate(scores)),
        )
        reference_indices = np.arange(0, self.item_count, max(1, self.item_count // _MAX_REFERENCE_ITEMS))
        reference_probabilities = probabilities[reference_indices]
        draw_counts: Any = rng.binomial if self.kind == "multi" else rng.multinomial
        counts = draw_counts(_REFERENCE_VOTES_PER_ITEM, reference_probabilities).tolist()
        write_jsonl(
            directory / "crowd.jsonl",
            (
                items[index] | {"votes": dict(zip(labels, row, strict=True)), "voters": _REFERENCE_VOTES_PER_ITEM}
                for index, row in zip(reference_indices.tolist(), counts, strict=True)
            ),
        )
        first_field = task["fields"][0]
        write_jsonl(
            directory / "new.jsonl",
            (item | {first_field: f"new {item[first_field]}"} for item in items[:_MAX_REFERENCE_ITEMS]),
        )
