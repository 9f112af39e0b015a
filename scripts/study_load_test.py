"""Load-test a paid study on the private server with simulated participants who drop out, reload and double-click.

`hjd-al round` is killed at random times, and the server once. The stored votes must equal the budget exactly.
"""

import argparse
import itertools
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psutil

from hjd_al import Progress, Project
from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.models.encoders import Encoders
from scripts.forked_commands import start_command
from scripts.postgresql import add_postgresql_option, run_postgresql
from scripts.simulated_annotators import SimulatedAnnotator, run_studio_process

LABELS = ("red", "green", "blue")
VOTES_PER_ITEM = 3
CHECK_TEXT = "Choose green."
COMPLETION_CODE = "DONE42"
_DROPOUT_PROBABILITY = 0.2
_FAULT_PROBABILITY = 0.15
_SECONDS_BETWEEN_ROUNDS = 1


def create_study_project(
    project_directory: Path,
    participant_count: int,
    items_per_participant: int,
    round_count: int,
    idle_minutes: float,
    *,
    uses_models: bool = False,
) -> Project:
    """Create a study project whose rounds each have a full quota for `participant_count` participants."""
    round_size = -(-participant_count * items_per_participant // VOTES_PER_ITEM)
    crowd = {
        "places": participant_count * round_count,
        "items": items_per_participant,
        "consent": "A test.",
        "code": COMPLETION_CODE,
    }
    settings: dict[str, Any] = {"crowd": crowd | {"checks": [{"text": CHECK_TEXT, "answer": "green"}]}}
    settings |= {
        "round.size": round_size,
        "round.votes": VOTES_PER_ITEM,
        "budget.votes": round_count * round_size * VOTES_PER_ITEM,
    }
    settings |= {"annotators.idle_minutes": idle_minutes, "selector.kind": "random"}
    settings |= {} if uses_models else {"explainer.model": "", "judge.model": "", "encoder.model": SENTENCE_MODEL}
    task = {"labels": LABELS, "fields": ["text"], "question": "Which colour?"}
    project = Project.create(project_directory, task, settings=settings)
    project.add(
        {"text": f"Thing {number}."} for number in range((round_count + 1) * round_size)
    )  # the budget is the limit
    return project


def build_participant_link(study_link: str, participant_id: str) -> str:
    return f"{study_link.rpartition('=')[0]}={participant_id}"


@dataclass
class SimulatedCrowd:
    """The simulated participants, and the votes that the server has confirmed to them."""

    study_link: str
    stop_event: threading.Event = field(default_factory=threading.Event)
    confirmed_votes: list[tuple[str, str, str]] = field(default_factory=list)  # name, text, label
    completed_ids: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)

    def run_participants(self, slot_index: int, rng: random.Random) -> None:
        """Run participants sequentially, as a platform does when a study slot is completed or returned."""
        for number in itertools.count():
            name = f"p{slot_index}-{number}"
            annotator = None
            while annotator is None:
                if self.stop_event.wait(rng.random()):
                    return
                with suppress(httpx.HTTPError):  # rejected for now, or the server is down
                    annotator = SimulatedAnnotator.from_link(build_participant_link(self.study_link, name))
            drops_out = rng.random() < _DROPOUT_PROBABILITY
            self.submit_answers(name, annotator, rng, rng.randint(0, 2) if drops_out else None)
            if drops_out:
                self.faults.append("drop-out")
            elif COMPLETION_CODE in self._retry_request(annotator.open_page).text:
                self.completed_ids.add(name)

    def submit_answers(
        self, name: str, annotator: SimulatedAnnotator, rng: random.Random, max_tasks: int | None = None
    ) -> None:
        for _ in itertools.count() if max_tasks is None else range(max_tasks):
            if (task := self._retry_request(annotator.fetch_next_task)) is None:
                return
            time.sleep(rng.uniform(0.2, 1))
            if rng.random() < _FAULT_PROBABILITY:
                self.faults.append("reload")
                self._retry_request(annotator.open_page)
                continue
            click_count = 1 + (rng.random() < _FAULT_PROBABILITY)
            self.faults += ["double click"] * (click_count - 1)
            label = "green" if task["data"]["text"] == CHECK_TEXT else rng.choice(LABELS)
            if self._try_submit(annotator, task["id"], label, click_count) and task["data"]["text"] != CHECK_TEXT:
                self.confirmed_votes.append((name, task["data"]["text"], label))

    def _try_submit(self, annotator: SimulatedAnnotator, task_id: int, label: str, click_count: int) -> bool:
        """Submit the answer `click_count` times concurrently, and return whether the server stored it."""
        with ThreadPoolExecutor(click_count) as executor:
            responses = list(
                executor.map(
                    lambda _: self._retry_request(lambda: annotator.submit_annotation(task_id, label)),
                    range(click_count),
                )
            )
        for response in responses:
            if response.status_code not in (403, 409):  # the lease was lost, or the answer is a duplicate
                response.raise_for_status()
        return any(response.status_code != 403 for response in responses)

    def _retry_request[Result](self, request: Callable[[], Result]) -> Result:
        """Retry `request` until the server is reachable again, as the labeling page does."""
        while True:
            try:
                return request()
            except httpx.TransportError:
                if self.stop_event.wait(1):
                    raise


@dataclass(frozen=True)
class StudyResult:
    vote_count: int
    finished_count: int
    kill_count: int
    fault_counts: Counter[str]
    problems: list[str]


def run_study(
    project_directory: Path, participant_count: int, items_per_participant: int, round_count: int, seed: int
) -> StudyResult:
    rng = random.Random(seed)
    kill_count = 0
    round_seconds = 2.0
    is_restarted = False
    with (
        create_study_project(
            project_directory, participant_count, items_per_participant, round_count, idle_minutes=0.4
        ) as project,
        ExitStack() as stack,
    ):
        # Embed in advance, so that kills interrupt the round's steps and not the import of torch.
        texts = [item.texts[0] for item in project.store.items.iter_items()]
        Encoders(project.cache, Progress()).embed_texts(project.settings.encoder_model, texts)
        _, studio_subprocess = stack.enter_context(run_studio_process(project_directory))
        crowd = SimulatedCrowd(project.study_link())
        server_stack = stack.enter_context(ExitStack())
        team = {
            name: SimulatedAnnotator.from_link(project.invite(name).link or "")
            for name in map("member-{}".format, range(VOTES_PER_ITEM))
        }
        executor = stack.enter_context(ThreadPoolExecutor(participant_count))
        stack.callback(crowd.stop_event.set)
        futures = [
            executor.submit(crowd.run_participants, n, random.Random(f"{seed} {n}")) for n in range(participant_count)
        ]
        while (status := project.status()).due != "complete" and not any(future.done() for future in futures):
            process = start_command(["-C", str(project_directory), "round"])
            start_time = time.monotonic()
            process.join(round_seconds * rng.uniform(0.4, 1) if rng.random() < 0.6 else None)
            if process.is_alive():
                process.kill()
                process.join()
                kill_count += 1
            else:
                round_seconds = time.monotonic() - start_time
            time.sleep(_SECONDS_BETWEEN_ROUNDS)
            if not is_restarted and len(crowd.confirmed_votes) > participant_count * items_per_participant / 3:
                for server in psutil.Process(studio_subprocess.pid).children(recursive=True):
                    server.kill()
                studio_subprocess.wait()
                server_stack.enter_context(run_studio_process(project_directory))
                is_restarted = True
            if (
                status.due == "collect"
                and sum(r.missing_votes > 0 for r in project.store.campaign.list_requests()) < items_per_participant
            ):
                for name, member in team.items():  # too few items remain for a full quota
                    crowd.submit_answers(name, member, rng)
        crowd.stop_event.set()
        for future in futures:
            future.result()
        project.round()
        problems = _find_inconsistencies(project, crowd) + ([] if is_restarted else ["The server was never killed."])
        return StudyResult(
            project.status().votes, len(crowd.completed_ids), kill_count, Counter(crowd.faults), problems
        )


def _find_inconsistencies(project: Project, crowd: SimulatedCrowd) -> list[str]:
    names = {annotator.key: annotator.name for annotator in project.store.annotators.list_all()}
    voted_items = project.store.ledger.list_voted_items()
    stored_votes = Counter(
        (names[vote.annotator], voted_item.item.texts[0], vote.label)
        for voted_item in voted_items
        for vote in voted_item.votes
    )
    ledger_row_count = project.store.ledger.count_responses()
    finished = [participant for participant in project.store.invites.list_participants() if participant.finished]
    vote_counts = Counter(name for name, _, _ in crowd.confirmed_votes)
    checks = {
        "The stored votes differ from those that were confirmed.": stored_votes == Counter(crowd.confirmed_votes),
        "The votes differ from the budget.": ledger_row_count == stored_votes.total() == project.settings.budget.votes,
        "An item has more or fewer votes than were asked for.": {len(voted_item.votes) for voted_item in voted_items}
        == {VOTES_PER_ITEM},
        "Those who got the code are not those who finished.": {p.id for p in finished} == crowd.completed_ids,
        "Someone finished without a full share and a passed check.": all(
            (vote_counts[p.id], p.checks_passed) == (project.settings.crowd.items, 1) for p in finished
        ),
    }
    return [problem for problem, is_satisfied in checks.items() if not is_satisfied]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=30, help="at work at one time")
    parser.add_argument("--items", type=int, default=10, help="for each participant")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    add_postgresql_option(parser)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Label Studio is stopped too
    with run_postgresql(arguments.postgresql), TemporaryDirectory() as project_directory:
        result = run_study(Path(project_directory), arguments.people, arguments.items, arguments.rounds, arguments.seed)
    fault_summary = ", ".join(f"{count} x {fault}" for fault, count in result.fault_counts.items())
    print(
        f"{result.vote_count} votes are stored and {result.finished_count} people finished, "
        f"through {result.kill_count} kills of `round`, one of the server, and {fault_summary}."
    )
    sys.exit("\n".join(result.problems) or 0)


if __name__ == "__main__":
    main()
