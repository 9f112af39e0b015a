"""Backend that runs the campaign in a Label Studio project."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hjd_al.backends.base import ConfigurableBackend, release_or_reject_other_binding
from hjd_al.backends.label_studio.client import RemoteProject, StudioClient
from hjd_al.backends.label_studio.credentials import Credentials, ServerConnection, find_external_server, resolve_server
from hjd_al.backends.label_studio.label_config import LabelConfigBuilder
from hjd_al.backends.label_studio.policy_client import PolicyClient
from hjd_al.backends.label_studio.review import run_review
from hjd_al.backends.label_studio.task_cache import TaskCache
from hjd_al.backends.label_studio.task_overlap import StudioTask, update_overlaps
from hjd_al.config.paths import STUDIO_DIRECTORY
from hjd_al.config.settings import Settings
from hjd_al.errors import CampaignMissingError
from hjd_al.label_studio_format.annotations import (
    build_task_meta,
    get_task_pass,
    is_task_held_out,
    is_task_swapped,
    match_tasks_to_items,
)
from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.messages import format_count
from hjd_al.schemas import ReviewReport
from hjd_al.storage import Store
from hjd_al.storage.campaign import VoteRequest
from hjd_al.storage.ledger import Response
from hjd_al.task import Item, split_selected_labels


class StudioBackend(ConfigurableBackend):
    """Connects on first use. Reading does not modify the server, so a dry run can use this backend."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        project_directory: Path,
        connection: ServerConnection | None = None,
        task_cache: TaskCache | None = None,
    ) -> None:
        self.task_cache = task_cache
        self.settings = settings
        self.store = store
        self.project_directory = project_directory
        self.connection = connection
        self.config_builder = LabelConfigBuilder(settings.tasks, store)
        self.submissions = SubmissionParser(settings.tasks, store)
        self.label_config = self.config_builder.render_config()
        self.orphan_task_count = 0
        self.tasks = list[StudioTask]()

    @cached_property
    def client(self) -> StudioClient:
        return StudioClient(self.connection or resolve_server(self.project_directory / STUDIO_DIRECTORY))

    @cached_property
    def emails_by_user_id(self) -> dict[str, str]:
        return self.client.fetch_emails()

    @cached_property
    def project(self) -> RemoteProject:
        if (kind := self.settings.board.kind) != "studio":
            raise CampaignMissingError(f'With board.kind = "{kind}", Label Studio gets the reviews and no rounds.')
        release_or_reject_other_binding(self.store, kind)
        try:
            project = RemoteProject(self.client, self.store.bindings, "votes", self.task_cache)
        except CampaignMissingError:
            if self.store.campaign.get_last_round() and self.store.campaign.get_sent_tasks():
                raise
            self.store.bindings.release_binding("votes")  # no task was sent to that project
            project = RemoteProject(self.client, self.store.bindings, "votes", self.task_cache)
        # A project copied to another server keeps its campaign id, but user ids there identify other users.
        stored_emails = self.store.annotators.get_emails(project.binding.campaign_id) if project.binding else {}
        if any(self.emails_by_user_id.get(user_id, email) != email for user_id, email in stored_emails.items()):
            raise CampaignMissingError(
                f"At {self.client.connection.url}, the ids of this campaign's annotators belong to other people. "
                "If it is a new server, run `hjd-al move`."
            )
        return project

    @property
    def policy_client(self) -> PolicyClient | None:
        """The client of the access-control app, or None unless the project exists on the private server."""
        binding = self.project.binding
        return (
            PolicyClient(self.client, self.settings, self.store, binding)
            if binding and self.client.connection.is_private
            else None
        )

    def ensure_project(self) -> None:
        """Create the Label Studio project unless it exists."""
        self.project.ensure_created(
            f"hjd-al: {self.project_directory.resolve().name}", self.label_config, self.settings.round.fixed_votes
        )

    def fetch_tasks(self) -> list[StudioTask]:
        if policy_client := self.policy_client:  # first, so finished participants have all their votes
            policy_client.pull_participants()
        return self._list_tasks()

    def _list_tasks(self) -> list[StudioTask]:
        tasks = self.project.list_tasks()
        item_keys = match_tasks_to_items(tasks, self.store.items)
        self.orphan_task_count = item_keys.count(None)
        is_config_modified = self.project.is_config_modified()
        misleading_codes = (
            self.config_builder.find_misleading_codes(self.project.remote_config) if is_config_modified else set()
        )
        self.tasks = [
            StudioTask(
                task["id"],
                item_key,
                self._parse_responses(task, item_key, misleading_codes),
                is_task_held_out(task),
                get_task_pass(task),
                overlap=task["overlap"],
                is_closed=task["is_labeled"],
            )
            for task, item_key in zip(tasks, item_keys, strict=True)
            if item_key is not None
        ]
        return self.tasks

    def post_items(self, items: Sequence[Item]) -> None:
        self.ensure_project()
        campaign_id = self.store.bindings.get_or_create().campaign_id
        held_out_hashes = self.store.ledger.get_held_out_text_hashes()
        passes = self.store.reannotations.get_current_passes()
        tasks = []
        for item in items:
            swapped = self.config_builder.should_swap(item)
            meta = build_task_meta(
                campaign_id,
                item,
                "holdout" if item.text_hash in held_out_hashes else "train",
                swapped=swapped,
                annotation_pass=passes.get(item.key, 1),
            )
            tasks.append({"data": self.config_builder.build_task_data(item, swapped=swapped), "meta": meta})
        if policy_client := self.policy_client:  # withholds new tasks until their overlap is set
            policy_client.push_policy(last_sized_task=0)
        self.project.add_tasks(tasks)

    def request_votes(self, requests: Sequence[VoteRequest], spare_votes: int | None) -> set[int]:
        if policy_client := self.policy_client:
            spare_votes = 0  # abandoned leases expire, so no surplus vote is needed
        with self.client.translate_errors():
            reopened = update_overlaps(
                self.tasks, requests, spare_votes, self._set_overlap, min_overlap=int(not policy_client)
            )
        if policy_client:
            policy_client.push_policy(last_sized_task=max((task.task_id for task in self.tasks), default=0))
        return reopened

    def delete_responses(self, references: Sequence[str]) -> None:
        with self.client.translate_errors():
            for reference in references:
                self.client.api.annotations.delete(int(reference))
        self._list_tasks()

    def repair_state(self) -> list[str]:
        self.ensure_project()
        notes = []
        if self.project.is_config_modified():
            notes.append("Someone changed the labelling page. It is restored: change it through hjd-al.toml.")
        if self.orphan_task_count:
            notes.append(
                f"The server has {format_count(self.orphan_task_count, 'task')} whose items are not here. "
                "Add those items again."
            )
        if self.config_builder.shuffles_pairs and not self.project.has_config(self.label_config):
            self._update_pair_wording()
        self.project.update_config(self.label_config)
        return notes

    def check_health(self) -> str | None:
        if not (find_external_server() or Credentials.read_file(self.project_directory / STUDIO_DIRECTORY)):
            return None
        return (
            f"{self.client.connection.url} takes the token, "
            f"and has {format_count(len(self.fetch_tasks()), 'task')} of this campaign."
        )

    def is_campaign_missing(self) -> bool:
        try:
            self.fetch_tasks()
            if not self.store.campaign.get_sent_tasks():  # only a review project may exist
                RemoteProject(self.client, self.store.bindings, "review")
        except CampaignMissingError:
            return True
        return False

    def sync_explanation_reviews(self, send_count: int) -> ReviewReport:
        return run_review(self.client, self.settings, self.store, self.project_directory.resolve().name, send_count)

    def _update_pair_wording(self) -> None:
        """Update the headings and labels in each pair task's data. The order stays, as answers refer to it."""
        item_keys = {task.task_id: task.item for task in self.tasks}
        tasks = self.client.list_tasks(self.store.bindings.get_or_create().project_id, "id,meta,data")
        tasks = [task for task in tasks if task["id"] in item_keys]
        with self.client.translate_errors():
            for task, item in zip(
                tasks, self.store.items.get_items(item_keys[task["id"]] for task in tasks), strict=True
            ):
                if (data := self.config_builder.build_task_data(item, swapped=is_task_swapped(task))) != task["data"]:
                    self.client.api.tasks.update(task["id"], data=data)

    def _set_overlap(self, task_id: int, overlap: int, is_closed: bool) -> None:
        self.client.api.tasks.update(task_id, overlap=overlap, is_labeled=is_closed)

    def _parse_responses(self, task: dict[str, Any], item_key: int, misleading_codes: set[str]) -> list[Response]:
        return [
            replace(
                response,
                kind="ambiguous"
                if misleading_codes and _has_misleading_code(response, misleading_codes)
                else response.kind,
                email=self.emails_by_user_id.get(response.annotator or ""),
            )
            for response in self.submissions.iter_responses(task, item_key)
        ]


def _has_misleading_code(response: Response, misleading_codes: set[str]) -> bool:
    selected_codes = {
        code for answer in response.answers.values() for code in (answer.label, *split_selected_labels(answer.label))
    }
    return response.kind == "vote" and not misleading_codes.isdisjoint(selected_codes)
