"""The CPU time of a default round of 50 items with 3 votes, beside the baseline commit. The models must be on disk.

Each checkout runs the command line on a new project with its own defaults and the files backend. The second round is
timed, which is the first with votes, so no model output is cached. The two processes take turns, so that a change in
the machine's speed affects both.
"""

import csv
import os
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import psutil

from hjd_al import Project
from hjd_al.config.paths import DATABASE_FILE, ROUNDS_DIRECTORY
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from scripts.benchmarks import corpora
from scripts.benchmarks.checkouts import BASELINE_COMMIT, REPOSITORY, unpack_baseline
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.explanations import load_editorials
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, write_items
from scripts.benchmarks.timing import measure_command
from scripts.cli_helpers import HJD_AL_COMMAND, write_jsonl

POOL_SIZE = 600
VOTES_PER_ITEM = 3
ITEMS_WITH_QUESTIONS = 25
SECONDARY_QUESTIONS = {
    "clear": {"kind": "rating", "question": "How clear is the hypothesis?", "labels": ["1", "2", "3", "4", "5"]},
    "topic": {"question": "What is the premise about?", "labels": ["people", "animals", "things"]},
}
_POLL_SECONDS = 0.25
_POLLS_PER_TURN = 8
_MILESTONES = ("next items out", "MJDs stored", "whole round")


class TimedRound:
    """The second round of a new project, in a process that runs only during `run_turn`."""

    def __init__(self, checkout: Path, directory: Path, corpus: Corpus) -> None:
        self.directory = directory
        self.cpu_seconds = dict[str, float]()  # by milestone
        self._environment = os.environ | {"PYTHONPATH": str(checkout)}
        self._environment.pop(CACHE_ENVIRONMENT_VARIABLE, None)
        self._run_command("init", ".", *corpus.init_arguments, "--set=board.kind=files")
        self._run_command("add", write_items(directory / "items.jsonl", corpus.records))
        if checkout == REPOSITORY:
            self._run_command("doctor")  # converts the models to int8, which like a download happens once
        self._run_command("round")
        with self._get_round_path(1).open(encoding="utf-8-sig", newline="") as file:
            sent_ids = {row["item_id"] for row in csv.DictReader(file)}
        votes = ({"item_id": r.id, **asdict(vote)} for r in corpus.records if r.id in sent_ids for vote in r.votes)
        self._run_command("add-votes", write_jsonl(directory / "votes.jsonl", votes))
        with (directory / "round.log").open("w") as log_file:
            self.process = psutil.Popen(
                [*HJD_AL_COMMAND, "round"], cwd=directory, env=self._environment, stdout=log_file, stderr=log_file
            )
        self.process.suspend()

    @property
    def is_finished(self) -> bool:
        return _MILESTONES[-1] in self.cpu_seconds

    def run_turn(self, poll_count: int) -> None:
        self.process.resume()
        for _ in range(poll_count):
            time.sleep(_POLL_SECONDS)
            has_exited = self.process.status() == psutil.STATUS_ZOMBIE  # its CPU time is readable until `wait`
            conditions = (
                self._get_round_path(2).exists(),
                bool(self.query_value("count(*) FROM estimates")),
                has_exited,
            )
            for milestone, is_reached in zip(_MILESTONES, conditions, strict=True):
                if is_reached:
                    self.cpu_seconds.setdefault(milestone, sum(self.process.cpu_times()[:4]))  # with its children's
            if has_exited:
                if self.process.wait():
                    raise SystemExit((self.directory / "round.log").read_text())
                return
        self.process.suspend()

    def query_value(self, query: str) -> int:
        with closing(sqlite3.connect(self.directory / DATABASE_FILE, timeout=60)) as connection:
            return int(connection.execute(f"SELECT {query}").fetchone()[0])

    def _get_round_path(self, round_number: int) -> Path:
        return self.directory / ROUNDS_DIRECTORY / f"round-{round_number:04}.csv"

    def _run_command(self, *arguments: str | Path) -> None:
        command = [*HJD_AL_COMMAND, *arguments]
        subprocess.run(command, cwd=self.directory, env=self._environment, stdout=subprocess.DEVNULL, check=True)


def compare_rounds(bench: BenchmarkContext, load_corpus: Callable[[Path], Corpus], expected_speedup: int) -> None:
    """The baseline's turns are `expected_speedup` times as long, so that both processes span the same period."""
    corpus = load_corpus(bench.data_directory).sample_items(POOL_SIZE).with_drawn_votes(VOTES_PER_ITEM, seed=0)
    rounds = dict[str, TimedRound]()
    try:
        for name, checkout in {BASELINE_COMMIT: unpack_baseline(bench), "today": REPOSITORY}.items():
            rounds[name] = TimedRound(checkout, bench.create_empty_directory(f"round-{name}").resolve(), corpus)
        baseline, current = rounds.values()
        while not (baseline.is_finished and current.is_finished):
            for timed_round, poll_count in ((baseline, expected_speedup * _POLLS_PER_TURN), (current, _POLLS_PER_TURN)):
                if not timed_round.is_finished:
                    timed_round.run_turn(poll_count)
    finally:
        for timed_round in rounds.values():
            if timed_round.process.poll() is None:
                timed_round.process.kill()
    print_row("CPU seconds until", *_MILESTONES, "reasons")
    for name, timed_round in rounds.items():
        reason_count = timed_round.query_value("total(json_array_length(explanations)) FROM estimates")
        print_row(name, *(f"{timed_round.cpu_seconds[milestone]:.0f}" for milestone in _MILESTONES), reason_count)
    print_row("speedup", *(f"{baseline.cpu_seconds[m] / current.cpu_seconds[m]:.2f}x" for m in _MILESTONES), "")


def measure_three_questions(bench: BenchmarkContext) -> None:
    """Measure the CPU time of an update with the default models, a cold cache and synthetic secondary answers."""
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    records = corpora.read_chaosnli_dev(bench.data_directory).sample_items(POOL_SIZE).with_drawn_votes(3, 0).records
    seconds = []
    for questions in ({}, SECONDARY_QUESTIONS):
        directory = bench.create_empty_directory("round-questions")
        votes = [
            {"item_id": r.id, "question": "task", **asdict(v)} for r in records[:ITEMS_WITH_QUESTIONS] for v in r.votes
        ]
        votes += [
            vote | {"question": name, "label": question["labels"][number % len(question["labels"])]}
            for name, question in questions.items()
            for number, vote in enumerate(votes)
        ]
        with Project.create(directory, {"preset": "nli"}, settings={"questions": questions}) as project:
            project.add({"id": record.id, **record.fields} for record in records)
            project.add_votes(votes)
        seconds.append(measure_command([*HJD_AL_COMMAND, "-C", directory, "update"]).cpu_seconds)
    one_question, three_questions = seconds
    print_row(
        f"one question {one_question:.0f} CPU s",
        f"three {three_questions:.0f} CPU s",
        f"{three_questions / one_question:.2f} times as much",
    )


if __name__ == "__main__":
    main(
        __doc__,
        {
            "nli": partial(compare_rounds, load_corpus=corpora.read_chaosnli_dev, expected_speedup=2),
            "single-text": partial(compare_rounds, load_corpus=load_editorials, expected_speedup=1),
            "three-questions": measure_three_questions,
        },
    )
