"""API client for a Label Studio server, and for a project on it that is identified by its campaign id."""

import json
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from itertools import batched
from typing import Any

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core.api_error import ApiError

from hjd_al.backends.label_studio.credentials import KEY_VARIABLE, URL_VARIABLE, ServerConnection
from hjd_al.backends.label_studio.labeling_url import build_labeling_url
from hjd_al.backends.label_studio.retry import RetryingClient
from hjd_al.backends.label_studio.server_app import paths
from hjd_al.backends.label_studio.task_cache import TaskCache
from hjd_al.errors import CampaignMissingError, StudioError, StudioUnreachableError
from hjd_al.label_studio_format.annotations import extract_campaign_id
from hjd_al.storage.backend_bindings import BackendBinding, BindingRepository, Purpose
from hjd_al.util.hashing import compute_digest
from hjd_al.util.urls import is_loopback_url

_PAGE_SIZE = 10_000_000  # one page: with several, a concurrent deletion would hide another task
# The server applies this field list both to tasks and to their nested annotations.
_TASK_FIELDS = (
    "id,meta,overlap,is_labeled,annotations,"
    "result,completed_by,updated_by,was_cancelled,created_at,updated_at,lead_time"
)
_IMPORT_BATCH_SIZE = 200
_TIMEOUT = httpx.Timeout(300, connect=10)
_PENDING_REQUEST_SECONDS = 10  # a request without a response may still be running on the server


class StudioClient:
    def __init__(self, connection: ServerConnection) -> None:
        self.connection = connection
        self.http = RetryingClient(
            timeout=_TIMEOUT,
            trust_env=not (connection.is_private or is_loopback_url(connection.url)),
            # The private server has no TLS, and each poll would load the certificates again.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if connection.is_private else True,
        )
        with self.translate_errors():
            # Disable the SDK's retries, which also repeat requests that the server may have executed.
            self.api: Any = LabelStudio(
                base_url=connection.url + "/", api_key=connection.token, max_retries=0, httpx_client=self.http
            )
            self.api.users.whoami()

    def fetch_invite_link(self) -> str:
        with self.translate_errors():
            token = self.api.organizations.invites.get_invite_link().token
        return f"{self.connection.public_url}/user/signup/?token={token}"

    def fetch_emails(self) -> dict[str, str]:
        """Return the email addresses by user id, without removed members, whose address is listed as "Deleted"."""
        with self.translate_errors():
            if self.connection.is_private:
                emails = self._send_get_request(paths.EMAILS_PATH).json()
            else:
                emails = {str(user.id): user.email for user in self.api.users.list()}
        return {user_id: email.casefold() for user_id, email in emails.items() if email and email != "Deleted"}

    def list_tasks(
        self, project_id: int | None, fields: str = _TASK_FIELDS, changed_since: datetime | None = None
    ) -> list[dict[str, Any]]:
        timestamp = changed_since.strftime("%Y-%m-%dT%H:%M:%S.%fZ") if changed_since else ""
        if self.connection.is_private and fields == _TASK_FIELDS:
            with self.translate_errors():
                return list(
                    self._send_get_request(f"{paths.TASKS_PATH}/{project_id}", {"changed_since": timestamp}).json()
                )
        query = {"project": project_id, "fields": "all", "include": fields, "page_size": _PAGE_SIZE}
        if timestamp:
            time_filter = {
                "filter": "filter:tasks:updated_at",
                "operator": "greater",
                "type": "Datetime",
                "value": timestamp,
            }
            # With this ordering, a task that changes between the server's count and list cannot displace another.
            view = {"filters": {"conjunction": "and", "items": [time_filter]}, "ordering": ["tasks:updated_at"]}
            query["query"] = json.dumps(view)
        tasks: list[dict[str, Any]] = []
        with self.translate_errors():
            for page in range(1, _PAGE_SIZE):
                body = self._send_get_request("api/tasks/", query | {"page": page}).json()
                tasks += body["tasks"]
                if len(tasks) >= body["total"] or not body["tasks"]:  # a server may cap the page size
                    break
        if len({task["id"] for task in tasks}) != body["total"]:
            raise StudioUnreachableError("The tasks changed while Label Studio listed them. Run the command again.")
        return tasks

    def count_tasks(self, project_id: int | None) -> tuple[int, datetime | None]:
        """Return the project's task count, and the current time by the server's clock."""
        with self.translate_errors():
            if self.connection.is_private:
                response = self._send_get_request(f"{paths.TASK_COUNT_PATH}/{project_id}")
            else:
                response = self._send_get_request(
                    "api/tasks/", {"project": project_id, "include": "id", "page_size": 1}
                )
            date = response.headers.get("Date")
            return response.json()["total"], parsedate_to_datetime(date) if date else None

    def _send_get_request(self, path: str, query: dict[str, Any] | None = None) -> httpx.Response:
        """Send a request without the SDK, whose models take longer to build than the request takes."""
        response = self.http.get(f"{self.connection.url}/{path}", params=query, headers=self._build_auth_header())
        if response.status_code != 200:
            raise ApiError(status_code=response.status_code, body=response.text)
        return response

    def _build_auth_header(self) -> dict[str, str]:
        token = self.connection.token
        is_personal = "." in token  # a JSON web token, which must be exchanged for a short-lived one
        value = f"Bearer {self.api.tokens.refresh(refresh=token).access}" if is_personal else f"Token {token}"
        return {"Authorization": value}

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert HTTP and SDK exceptions into a `StudioError` whose message names the remedy."""
        url = self.connection.url
        is_private = self.connection.is_private
        wrong_server_message = f"{url} does not answer like Label Studio. " + (
            "Start the project's own with `hjd-al studio`." if is_private else f"Check {URL_VARIABLE}."
        )
        try:
            yield
        except httpx.HTTPError as error:
            remedy = "Start it with `hjd-al studio`" if is_private else f"Check that it runs, and {URL_VARIABLE}"
            raise StudioUnreachableError(
                f"Cannot reach Label Studio at {url} ({type(error).__name__}). {remedy}, then run this again."
            ) from error
        except json.JSONDecodeError as error:
            raise StudioError(wrong_server_message) from error
        except ApiError as error:
            status = error.status_code or 0
            if status in (401, 403):
                remedy = (
                    "Another server may hold that port: run `hjd-al studio --port PORT`."
                    if is_private
                    else f"Set {KEY_VARIABLE} to a token from Account & Settings there; legacy tokens may be off."
                )
                raise StudioError(f"Label Studio at {url} refused the token. {remedy}") from None
            if status >= 500 or status == 429:
                raise StudioUnreachableError(
                    f"Label Studio at {url} failed with status {status}. Nothing is lost: run this again."
                ) from error
            if status == 400:
                raise StudioError(f"Label Studio at {url} refused a request: {str(error.body)[:400]}") from error
            raise StudioError(wrong_server_message) from error


class RemoteProject:
    def __init__(
        self, client: StudioClient, locations: BindingRepository, purpose: Purpose, task_cache: TaskCache | None = None
    ) -> None:
        self.client = client
        self.api = client.api
        self.locations = locations
        self.purpose = purpose
        self.task_cache = task_cache or TaskCache()
        self.remote_config = ""  # the labeling config on the server
        with client.translate_errors():
            self.binding = self._find_location()

    def ensure_created(self, title: str, label_config: str, overlap: int) -> None:
        """Create the project unless it exists, and store its location."""
        with self.client.translate_errors():
            if self.binding is None and self._wait_for_pending_request(self.locations.get_or_create(self.purpose)):
                self.binding = self._find_location()
            if self.binding is None:
                binding = self._mark_unconfirmed(self.locations.get_or_create(self.purpose))
                project = self.api.projects.create(
                    title=title[:50],
                    description=f"Run by hjd-al, which knows this project by the mark {binding.campaign_id}",
                    label_config=label_config,
                    maximum_annotations=overlap,
                    show_collab_predictions=False,
                    enable_empty_annotation=False,
                    skip_queue="REQUEUE_FOR_OTHERS",
                )
                self.remote_config = project.label_config
                self.binding = replace(
                    binding, project_id=project.id, page_hash=self._hash_config(label_config), unconfirmed_at=None
                )
        binding = replace(
            self.binding, url=self.client.connection.public_url, has_access_control=self.client.connection.is_private
        )
        self.binding = self.locations.save_binding(
            replace(binding, link=build_labeling_url(self.client.connection, binding))
        )

    def has_config(self, label_config: str) -> bool:
        return self.binding is not None and self.binding.page_hash == self._hash_config(label_config)

    def update_config(self, label_config: str) -> None:
        """Upload `label_config` unless the server already has it."""
        if self.binding and not self.has_config(label_config):
            with self.client.translate_errors():
                self.remote_config = self.api.projects.update(
                    self.binding.project_id, label_config=label_config
                ).label_config
            self.binding = self.locations.save_binding(replace(self.binding, page_hash=self._hash_config(label_config)))

    def is_config_modified(self) -> bool:
        """Return whether the server's labeling config differs from the one that hjd-al last uploaded."""
        _, separator, stored_digest = ((self.binding and self.binding.page_hash) or "").partition(".")
        return bool(separator) and stored_digest != compute_digest(self.remote_config)

    def list_tasks(self) -> list[dict[str, Any]]:
        """Return the tasks whose `meta` has this campaign's id."""
        if self.binding is None:
            return []
        tasks = self.task_cache.refresh_tasks(self.client, self.binding.project_id)
        return [task for task in tasks if extract_campaign_id(task) == self.binding.campaign_id]

    def add_tasks(self, tasks: Sequence[dict[str, Any]]) -> None:
        assert self.binding is not None
        if self._wait_for_pending_request(self.binding):
            imported_digests = {compute_digest(task["meta"]) for task in self.list_tasks()}
            tasks = [task for task in tasks if compute_digest(task["meta"]) not in imported_digests]
        for batch in batched(tasks, _IMPORT_BATCH_SIZE, strict=False):
            self.binding = self._mark_unconfirmed(self.binding)
            with self.client.translate_errors():
                self.api.projects.import_tasks(self.binding.project_id, request=list(batch))
        self.binding = self.locations.save_binding(replace(self.binding, unconfirmed_at=None))

    def _hash_config(self, label_config: str) -> str:
        """Return the digests of the uploaded `label_config` and of the server's normalized copy, joined by a dot."""
        return f"{compute_digest(label_config)}.{compute_digest(self.remote_config)}"

    def _mark_unconfirmed(self, binding: BackendBinding) -> BackendBinding:
        return self.locations.save_binding(replace(binding, unconfirmed_at=time.time()))

    def _wait_for_pending_request(self, binding: BackendBinding) -> bool:
        """Wait until an unconfirmed request has had time to complete. Return whether there was one."""
        if binding.unconfirmed_at is not None:
            time.sleep(
                min(_PENDING_REQUEST_SECONDS, max(0, binding.unconfirmed_at + _PENDING_REQUEST_SECONDS - time.time()))
            )
        return binding.unconfirmed_at is not None

    def _find_location(self) -> BackendBinding | None:
        binding = self.locations.get_binding(self.purpose)
        if binding is None or (binding.project_id is not None and self._is_campaign_project(binding)):
            return binding
        projects = self.api.projects.list(page_size=100, include="id,description")
        for project in projects if binding.project_id is None else []:
            if self._has_campaign_id(project, binding):
                return replace(binding, project_id=project.id, page_hash=None, unconfirmed_at=None)
        if binding.project_id is not None:
            raise CampaignMissingError(
                f"{self.client.connection.url} does not have this campaign, which is project {binding.project_id} "
                f"at {binding.url}. Point {URL_VARIABLE} there, or unset it for the private server. If the project "
                "was deleted, or you want to go on here, run `hjd-al move`: the votes pulled so far are safe."
            )
        return None

    def _is_campaign_project(self, binding: BackendBinding) -> bool:
        try:
            project = self.api.projects.get(binding.project_id)
        except ApiError as error:
            if error.status_code == 404:
                return False
            raise
        self.remote_config = project.label_config or ""
        # Any member can edit the description, so also look for the campaign id in the tasks.
        return self._has_campaign_id(project, binding) or any(
            extract_campaign_id(task) == binding.campaign_id
            for task in self.client.list_tasks(binding.project_id, "id,meta")
        )

    @staticmethod
    def _has_campaign_id(project: Any, binding: BackendBinding) -> bool:
        return binding.campaign_id in (project.description or "")
