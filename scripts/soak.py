"""Soak-test a campaign on a real Label Studio, with random kills of `hjd-al round` and network faults.

The seed fixes the random choices. Their interleaving with the annotators depends on the machine.
"""

import argparse
import math
import os
import random
import signal
import sys
import threading
from collections import Counter
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import httpx

from hjd_al import Progress, Project
from hjd_al.backends.label_studio.credentials import KEY_VARIABLE, URL_VARIABLE, Credentials
from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.models.encoders import Encoders
from scripts.forked_commands import start_command
from scripts.mock_servers import FaultyProxy, FixedLatencyLLM, run_mock_server
from scripts.postgresql import add_postgresql_option, run_postgresql
from scripts.simulated_annotators import SimulatedAnnotator, create_http_client, run_studio

LABELS = ("red", "green", "blue")
ANNOTATOR_COUNT = 6
ROUND_SIZE = 8
VOTES_PER_ITEM = 3
CONCURRENCY = 4


@dataclass(frozen=True)
class SoakResult:
    kill_count: int
    update_kill_count: int
    fault_count: int
    vote_count: int
    prompt_count: int
    repeated_prompt_count: int
    problems: list[str]


def run_annotator(annotator: SimulatedAnnotator, rng: random.Random, stop_event: threading.Event) -> None:
    """Vote until `stop_event` is set, and occasionally skip, send an unknown label or submit twice."""
    while not stop_event.wait(rng.uniform(0.3, 1.5)):
        try:
            if task := annotator.fetch_next_task():
                fault = rng.choices(["", "skip", "unknown", "twice"], [85, 5, 5, 5])[0]
                for _ in range(1 + (fault == "twice")):
                    label = "mauve" if fault == "unknown" else rng.choice(LABELS)
                    annotator.cast_vote(task["id"], label, "It looks so." * (rng.random() < 0.2), skip=fault == "skip")
        except httpx.HTTPError:  # the duplicate submission is rejected
            continue


class RoundKiller:
    """Runs `hjd-al round`, and kills it at a random delay after a randomly chosen request.

    Counting requests distributes the kills over all steps, regardless of the machine's speed.
    """

    def __init__(
        self,
        project_directory: Path,
        environment: dict[str, str],
        seed: int,
        studio_requests: Sized,
        llm_requests: Sized,
    ) -> None:
        self.arguments = ["-C", str(project_directory), "round"]
        self.environment = environment
        self.rng = random.Random(seed)
        self.studio_requests = studio_requests
        self.llm_requests = llm_requests
        self.kill_count = 0
        self.update_kill_count = 0
        self.crashes = list[str]()

    def run_round(self, *options: str, kill: bool) -> None:
        studio_limit, llm_limit = (
            len(requests) + self.rng.randint(1, max_count) if kill else math.inf
            for requests, max_count in ((self.studio_requests, 10), (self.llm_requests, 4))
        )
        with NamedTemporaryFile("r") as log_file:
            process = start_command([*self.arguments, *options], self.environment, Path(log_file.name))
            while (
                process.is_alive() and len(self.studio_requests) < studio_limit and len(self.llm_requests) < llm_limit
            ):
                process.join(0.005)
            process.join(self.rng.choice([0.02, 0.02, 0.02, 0.05, 0.05, 1]) * self.rng.random())
            if is_running := process.is_alive():
                assert process.pid is not None
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL if self.rng.random() < 0.8 else signal.SIGINT)
            process.join()
            stderr = log_file.read()
        self.kill_count += is_running
        self.update_kill_count += is_running and ("new prompt" in stderr or "estimate" in stderr)
        self.crashes += [stderr] * (not is_running and "Traceback" in stderr)


def run_soak_test(project_directory: Path, round_count: int, min_kill_count: int, seed: int) -> SoakResult:
    llm = FixedLatencyLLM(0.03)
    stop_event = threading.Event()
    with (
        run_mock_server(llm) as llm_url,
        _create_project(project_directory, round_count, llm_url) as project,
        run_studio(project_directory) as links,
    ):
        credentials = Credentials.read_file(project_directory / "studio")
        assert credentials is not None
        annotators = [SimulatedAnnotator.from_sign_up(links, f"soak-{number}") for number in range(ANNOTATOR_COUNT)]
        with (
            run_mock_server(proxy := FaultyProxy(links.url, seed)) as url,
            ThreadPoolExecutor(ANNOTATOR_COUNT) as executor,
        ):
            environment = os.environ | {URL_VARIABLE: url, KEY_VARIABLE: credentials.token}
            killer = RoundKiller(project_directory, environment, seed, proxy.requests, llm.requests)
            futures = [
                executor.submit(run_annotator, p, random.Random(f"{seed} {n}"), stop_event)
                for n, p in enumerate(annotators)
            ]
            try:
                while not killer.crashes:
                    if (status := project.status()).due == "complete":
                        if killer.kill_count >= min_kill_count:
                            break
                        _add_items(project, ROUND_SIZE)  # a slow machine finishes before enough kills
                    if status.stalled and status.active_annotators == ANNOTATOR_COUNT:
                        killer.run_round("--close-stalled", kill=False)
                    killer.run_round(kill=killer.kill_count < 1.5 * min_kill_count * (status.round + 1) / round_count)
            finally:
                stop_event.set()
            for future in futures:
                future.result()
            proxy.is_faulty = False
            killer.run_round(kill=False)
        with create_http_client(links.url, credentials.token) as api:
            tasks = api.get(f"/api/projects/{links.project_id}/export?exportType=JSON&download_all_tasks=true").json()
            project_count = api.get("/api/projects/").json()["count"]
        repeated_count = len(llm.requests) - len(set(llm.requests))
        problems = killer.crashes + _find_inconsistencies(project, tasks)
        problems += [f"The server has {project_count} projects."] * (project_count != 1)
        problems += [f"{repeated_count} prompts were paid for twice."] * (
            repeated_count > killer.kill_count * CONCURRENCY
        )
        problems += [f"There were only {status.round} rounds."] * (status.round < round_count)
        return SoakResult(
            killer.kill_count,
            killer.update_kill_count,
            proxy.faults.total(),
            project.status().votes,
            len(set(llm.requests)),
            repeated_count,
            problems,
        )


def _create_project(project_directory: Path, round_count: int, llm_url: str) -> Project:
    settings: dict[str, Any] = {"round.size": ROUND_SIZE, "round.votes": VOTES_PER_ITEM, "selector.kind": "content"}
    settings["encoder.model"] = SENTENCE_MODEL
    for role in ("explainer", "judge"):
        settings |= {f"{role}.model": role, f"{role}.base_url": f"{llm_url}/v1", f"{role}.concurrency": CONCURRENCY}
    project = Project.create(
        project_directory, {"labels": LABELS, "fields": ["text"], "question": "Which colour?"}, settings=settings
    )
    _add_items(project, round_count * ROUND_SIZE)
    return project


def _add_items(project: Project, item_count: int) -> None:
    start_index = project.store.items.count_items()
    texts = [
        f"Thing {number} is rather {LABELS[number % 3]}." for number in range(start_index, start_index + item_count)
    ]
    project.add({"text": text} for text in texts)
    # Embed in advance, so that kills interrupt the round's steps and not the import of torch.
    Encoders(project.cache, Progress()).embed_texts(project.settings.encoder_model, texts)


def _find_inconsistencies(project: Project, tasks: list[Any]) -> list[str]:
    """Compare the store with the server's export, using each annotator's last valid label for each text."""
    server_votes = {
        (task["data"]["text"], annotation["completed_by"]): label
        for task in tasks
        for annotation in sorted(task["annotations"], key=lambda annotation: annotation["id"])
        if not annotation["was_cancelled"] and (label := annotation["result"][0]["value"]["choices"][0]) in LABELS
    }
    stored_votes = Counter(
        (voted_item.item.texts[0], vote.label)
        for voted_item in project.store.ledger.list_voted_items()
        for vote in voted_item.votes
    )
    reference_counts = Counter(row[0] for row in project.store.db.execute("SELECT reference FROM ledger"))
    checks = {
        "The stored votes differ from the server's.": stored_votes
        == Counter((text, x) for (text, _), x in server_votes.items()),
        "An answer is stored twice or not at all.": reference_counts
        == Counter(str(a["id"]) for t in tasks for a in t["annotations"]),
        "An item was pushed twice or not at all.": sorted(task["data"]["text"] for task in tasks)
        == sorted(item.texts[0] for item in project.store.items.iter_items()),
        "The database is damaged.": project.store.db.execute("PRAGMA integrity_check").fetchone()[0] == "ok",
    }
    return [problem for problem, is_satisfied in checks.items() if not is_satisfied]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    add_postgresql_option(parser)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Label Studio is stopped too
    with run_postgresql(arguments.postgresql), TemporaryDirectory() as project_directory:
        result = run_soak_test(Path(project_directory), arguments.rounds, arguments.kills, arguments.seed)
    print(
        f"{result.kill_count} kills, {result.update_kill_count} of them once an update had begun, "
        f"and {result.fault_count} network faults. {result.vote_count} votes are stored. "
        f"Of {result.prompt_count} prompts, {result.repeated_prompt_count} were in flight at a kill and asked again."
    )
    sys.exit("\n".join(result.problems) or 0)


if __name__ == "__main__":
    main()
