"""Run a whole campaign on a real Label Studio, with simulated annotators who replay recorded votes."""

import argparse
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hjd_al.backends.label_studio.label_config import list_data_keys
from hjd_al.cli.output.status import format_round_report
from hjd_al.errors import HjdError
from hjd_al.importers.tables import annotate_read_errors
from hjd_al.importers.tables.records import read_json_records
from hjd_al.importers.votes.reference import read_crowd
from hjd_al.project import Project
from hjd_al.questions.pair_sides import swap_last_two
from hjd_al.schemas import RoundReport
from hjd_al.task import NLI_PRESET
from hjd_al.util.hashing import hash_texts
from scripts.cli_helpers import read_jsonl, run_hjd_al, run_hjd_al_json
from scripts.simulated_annotators import SimulatedAnnotator, run_studio

SAMPLE_PATH = Path(__file__).with_name("sample.jsonl")
VOTES_PER_ITEM = 3


class RecordedCrowd:
    """Draws each item's recorded votes without replacement, and counts the votes cast."""

    def __init__(self, path: Path, project: Project) -> None:
        task = project.settings.task
        rng = random.Random(project.settings.seed)
        self.data_keys = list_data_keys(task)
        self.codes = project.store.labels.get_codes()
        self.remaining_labels: dict[int, list[str]] = {}
        self.explanations: dict[tuple[int, str], list[str]] = defaultdict(list)
        self.cast_votes: dict[int, Counter[str]] = defaultdict(Counter)
        for reference_item in read_crowd(path, task, {}):
            item_hash = reference_item.item.text_hash if reference_item.item else 0
            labels = list(Counter(dict(zip(task.labels, reference_item.counts, strict=True))).elements())
            self.remaining_labels[item_hash] = rng.sample(labels, len(labels))
            for explanation in reference_item.explanations:
                if explanation.source == "human":  # submitted text is stored as human-written
                    self.explanations[item_hash, explanation.label].append(explanation.text)

    def submit_votes(self, annotator: SimulatedAnnotator) -> None:
        while task := annotator.fetch_next_task():
            texts = tuple(task["data"][key] for key in self.data_keys)
            item_hash = hash_texts(
                texts if hash_texts(texts) in self.remaining_labels else swap_last_two(texts)
            )  # a pair may be swapped
            if not self.remaining_labels[item_hash]:
                annotator.cast_vote(task["id"], "", skip=True)
                continue
            label = self.remaining_labels[item_hash].pop()
            explanations = self.explanations[item_hash, label]
            annotator.cast_vote(task["id"], self.codes[label], explanations.pop() if explanations else "")
            self.cast_votes[item_hash][label] += 1


def replay_campaign(
    crowd_file: Path, project_directory: Path, init_arguments: Sequence[str], round_count: int, round_size: int
) -> Counter[str]:
    """Run the campaign, check its export against the votes cast, and return the seconds spent on each step."""
    run_hjd_al(
        "init",
        project_directory,
        *init_arguments,
        f"--set=round.size={round_size}",
        f"--set=budget.votes={round_count * round_size * VOTES_PER_ITEM}",
    )
    print(run_hjd_al("-C", project_directory, "add", crowd_file), end="")
    with Project(project_directory) as project, annotate_read_errors(crowd_file):
        crowd = RecordedCrowd(crowd_file, project)
        fields = project.settings.task.fields
    seconds_by_step: Counter[str] = Counter()
    with run_studio(project_directory) as links:
        annotators = [
            SimulatedAnnotator.from_sign_up(links, f"scripted-{number}") for number in range(1, VOTES_PER_ITEM + 1)
        ]
        while True:
            print("\n$ hjd-al round", flush=True)
            report = RoundReport.model_validate(run_hjd_al_json("-C", project_directory, "round", "--now"))
            print(format_round_report(report), flush=True)
            seconds_by_step.update(report.seconds)
            if not report.sent:
                break
            for annotator in annotators:
                crowd.submit_votes(annotator)
    print(
        "\n$ hjd-al export\n" + run_hjd_al("-C", project_directory, "export", project_directory / "export.jsonl"),
        end="",
    )
    rows = read_jsonl(project_directory / "export.jsonl")
    if {hash_texts(tuple(row[name] for name in fields)): +Counter(row["votes"]) for row in rows} != crowd.cast_votes:
        sys.exit("The exported votes differ from the votes cast.")
    print(
        "The export holds exactly the "
        f"{sum(votes.total() for votes in crowd.cast_votes.values())} votes that were cast."
    )
    return seconds_by_step


def build_init_arguments(crowd_file: Path, question: str) -> list[str]:
    """Return the `hjd-al init` arguments for the labels and fields of `crowd_file`."""
    with annotate_read_errors(crowd_file):
        rows: list[Any] = [row for _, row in read_json_records(str(crowd_file))]
    if not rows or not all(isinstance(row, dict) and isinstance(row.get("votes"), dict) for row in rows):
        sys.exit(f"{crowd_file} is not a crowd file: each line needs an id, the fields, and votes by label.")
    labels = list(dict.fromkeys(label for row in rows for label in row["votes"]))
    fields = [key for key in rows[0] if key not in ("id", "votes", "explanations")]
    if set(labels) <= set(NLI_PRESET["labels"]) and set(NLI_PRESET["fields"]) <= set(fields):
        return ["--task", "nli"]
    return ["--labels", ",".join(labels), "--fields", ",".join(fields), "--question", question]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument(
        "--crowd", type=Path, default=SAMPLE_PATH, help="a crowd file; by default a model-labelled sample"
    )
    parser.add_argument("--question", default="Which label fits best?", help="for a crowd file that is not NLI")
    parser.add_argument("--models", default="small", help="small or default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, default=16, help="items in a round")
    parser.add_argument("--out", type=Path, default=Path("demo", time.strftime("%Y%m%d-%H%M%S")), help="a new folder")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Label Studio is stopped too
    if arguments.crowd == SAMPLE_PATH:
        print("The sample's texts and votes are model-labelled. Its figures show the output, not the quality.")
    try:
        init_arguments = [*build_init_arguments(arguments.crowd, arguments.question), "--models", arguments.models]
        replay_campaign(arguments.crowd, arguments.out, init_arguments, arguments.rounds, arguments.size)
    except HjdError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    print("\n$ hjd-al status\n" + run_hjd_al("-C", arguments.out, "status"))
    print(f"Label Studio is stopped. The project and its export.jsonl are in {arguments.out}.")


if __name__ == "__main__":
    main()
