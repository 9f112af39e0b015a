"""Backend that writes each round to a CSV file for any other platform. `add-votes` imports the answers."""

import csv
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hjd_al.backends.base import ConfigurableBackend, RemoteTask, release_or_reject_other_binding
from hjd_al.config.paths import ROUNDS_DIRECTORY
from hjd_al.config.settings import Settings
from hjd_al.errors import CampaignMissingError
from hjd_al.importers.votes.item_matching import is_swapped_in_file
from hjd_al.importers.votes.pass_ids import format_pass_suffix
from hjd_al.questions.display_order import SWAPPED_ID_SUFFIX
from hjd_al.questions.pair_sides import swap_last_two
from hjd_al.schemas import ReviewReport
from hjd_al.storage import Store
from hjd_al.storage.campaign import VoteRequest
from hjd_al.task import Item, normalize_name
from hjd_al.util.atomic import replace_atomically
from hjd_al.util.spreadsheets import escape_formula
lazy from hjd_al.backends.label_studio.backend import StudioBackend


class FilesBackend(ConfigurableBackend):
    """The database records what was sent. A round's file is written once, and again only if it is missing."""

    def __init__(self, settings: Settings, store: Store, project_directory: Path) -> None:
        self.settings = settings
        self.store = store
        self.project_directory = project_directory

    def fetch_tasks(self) -> list[RemoteTask]:
        release_or_reject_other_binding(self.store, "files")
        return [
            RemoteTask(request.task_id, request.item, [], annotation_pass=request.annotation_pass)
            for request in self.store.campaign.list_requests()
            if request.task_id
        ]

    def post_items(self, items: Sequence[Item]) -> None:
        keys = {item.key for item in items}
        round_numbers = {request.last_round for request in self.store.campaign.list_requests() if request.item in keys}
        for path in map(self._get_round_path, round_numbers):
            if path.exists():  # from before a restore or move; may contain answers
                path.rename(path.with_stem(f"{path.stem}-replaced-{time.time_ns() // 10**6}"))
        # Negative task ids cannot be confused with those in a Label Studio export.
        self.store.campaign.record_tasks({key: -key for key in keys})

    def request_votes(self, requests: Sequence[VoteRequest], spare_votes: int | None) -> set[int]:
        missing_by_round: dict[int, dict[int, int]] = defaultdict(dict)
        for request in requests:
            if request.task_id and request.missing_votes:
                missing_by_round[request.last_round][request.item] = request.missing_votes
        for round_number, missing_votes in missing_by_round.items():
            if not self._get_round_path(round_number).exists():
                self._write_round_file(self._get_round_path(round_number), missing_votes)
        link = None
        if missing_by_round:
            link = str(self._get_round_path(max(missing_by_round)).relative_to(self.project_directory))
        binding = self.store.bindings.get_or_create(backend_kind="files")
        self.store.bindings.save_binding(replace(binding, link=link))
        return set()

    def repair_state(self) -> list[str]:
        self.store.bindings.get_or_create(backend_kind="files")
        return []

    def check_health(self) -> str:
        self.fetch_tasks()
        return f"it is not needed, because the rounds are written to {self.project_directory / ROUNDS_DIRECTORY}."

    def is_campaign_missing(self) -> bool:
        try:
            self.fetch_tasks()
        except CampaignMissingError:
            return True
        return False

    def sync_explanation_reviews(self, send_count: int) -> ReviewReport:
        """Send the reviews to Label Studio, which is possible because they do not depend on the vote tasks."""
        return StudioBackend(self.settings, self.store, self.project_directory).sync_explanation_reviews(send_count)

    def _get_round_path(self, round_number: int) -> Path:
        return self.project_directory / ROUNDS_DIRECTORY / f"round-{round_number:04}.csv"

    def _format_id_and_texts(self, item: Item, annotation_pass: int) -> tuple[str, ...]:
        """Return the id and text cells of `item`.

        The id marks a later pass and a swapped pair, because it is the only cell that is returned with every answer.
        """
        item_id = item.id + format_pass_suffix(annotation_pass)
        if is_swapped_in_file(self.settings.tasks, item, self.store.items):
            return item_id + SWAPPED_ID_SUFFIX, *swap_last_two(item.texts)
        return item_id, *item.texts

    def _write_round_file(self, path: Path, missing_votes: dict[int, int]) -> None:
        task = self.settings.task
        # Sorting by hash interleaves held-out and training items, so annotators cannot distinguish them.
        items = sorted(self.store.items.get_items(missing_votes), key=lambda item: item.text_hash)
        header = ["item_id", *task.fields, *task.option_columns[1:], "votes_wanted"]
        # With several questions, add an empty answer column for each, named as `add-votes` expects.
        answer_columns = ["annotator", "label", *self.settings.questions] if self.settings.questions else []
        blank_columns = [name for name in answer_columns if normalize_name(name) not in map(normalize_name, header)]
        passes = self.store.reannotations.get_current_passes()
        rows: list[Sequence[object]] = [
            [*header, *blank_columns],
            *(
                [
                    *self._format_id_and_texts(item, passes.get(item.key, 1)),
                    *item.options,
                    missing_votes[item.key],
                    *("" for _ in blank_columns),
                ]
                for item in items
            ),
        ]
        with replace_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(escape_formula, row) for row in rows)
