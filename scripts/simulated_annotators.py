"""Simulated annotators for a real Label Studio. They send the same requests as the labeling page."""

import os
import re
import secrets
import ssl
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import httpx

from hjd_al.backends.label_studio.credentials import KEY_VARIABLE, URL_VARIABLE
from hjd_al.label_studio_format.annotations import format_explanation_control, format_label_control
from hjd_al.task import MAIN_QUESTION, split_selected_labels
from scripts.cli_helpers import HJD_AL_COMMAND

AnswerCodes = str | Mapping[str, str]  # the answer to the question in [task], or answers by question
_SSL_CONTEXT = ssl.create_default_context()  # shared, because loading the certificates takes longer than a request
_TABLE_STATE = {
    "ordering": [],
    "selectedItems": {"all": False, "included": []},
    "filters": {"conjunction": "and", "items": []},
}


@dataclass(frozen=True)
class StudioLinks:
    invite_link: str
    labeling_link: str

    @property
    def url(self) -> str:
        return self.invite_link.partition("/user/")[0]

    @property
    def project_id(self) -> int:
        return parse_project_id(self.labeling_link)


def parse_project_id(labeling_link: str) -> int:
    return int(re.findall(r"/projects/(\d+)/", labeling_link)[0])


@contextmanager
def run_studio_process(project_directory: Path, *options: str) -> Iterator[tuple[StudioLinks, subprocess.Popen[str]]]:
    """Run `hjd-al studio` until the block exits, and yield its links and its process."""
    for name in (URL_VARIABLE, KEY_VARIABLE):  # scripted votes must never reach someone's real server
        os.environ.pop(name, None)
    with subprocess.Popen(
        [*HJD_AL_COMMAND, "-C", str(project_directory), "studio", *options], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout is not None
            links = re.findall(r"http\S+", process.stdout.readline() + process.stdout.readline())
            if len(links) != 2:
                sys.exit("Label Studio did not start.")
            yield StudioLinks(*links), process
        finally:
            process.terminate()


@contextmanager
def run_studio(project_directory: Path, *options: str) -> Iterator[StudioLinks]:
    with run_studio_process(project_directory, *options) as (links, _):
        yield links


def create_http_client(link: str, token: str | None = None) -> httpx.Client:
    """Return a client for the server of `link` that keeps cookies and does not follow redirects."""
    headers = {"Authorization": f"Token {token}"} if token else {}
    base_url = httpx.URL(link).join("/")
    return httpx.Client(base_url=base_url, headers=headers, timeout=120, trust_env=False, verify=_SSL_CONTEXT)


class SimulatedAnnotator:
    def __init__(self, http: httpx.Client, project_id: int) -> None:
        self.http = http
        self.project_id = project_id
        self.table_state: dict[str, Any] = _TABLE_STATE  # sent with each request for the next task

    @classmethod
    def from_sign_up(cls, links: StudioLinks, name: str) -> Self:
        """Create an account through the shared invite link."""
        http = create_http_client(links.url)
        http.get(links.invite_link)
        form = {"email": f"{name}@example.com", "password": secrets.token_hex(12)}
        if (
            http.post(links.invite_link, data=form | {"csrfmiddlewaretoken": http.cookies["csrftoken"]}).status_code
            != 302
        ):
            raise RuntimeError(f"Label Studio refused the sign-up of {name}.")
        return cls(http, links.project_id)

    @classmethod
    def from_link(cls, link: str, **attributes: str) -> Self:
        """Open a personal link or a study link, and consent if asked. A rejection raises `HTTPStatusError`."""
        http = create_http_client(link)
        if (response := http.get(link)).status_code == 200:
            response = http.post(
                link, data={"consent": "yes"} | {f"about-{name}": value for name, value in attributes.items()}
            )
        if response.status_code != 302:
            response.raise_for_status()
        return cls(http, parse_project_id(response.headers["Location"]))

    def open_page(self) -> httpx.Response:
        """Request the labeling page, which gives a finished participant their completion code or redirect."""
        return self.http.get(f"/projects/{self.project_id}/data?labeling=1")

    def fetch_next_task(self) -> dict[str, Any] | None:
        query = {"id": "next_task", "project": str(self.project_id)}
        body = {"project": str(self.project_id)}
        response = self.http.post("/api/dm/actions", params=query, json=self.table_state | body)
        return None if response.status_code == 404 else dict(response.raise_for_status().json())

    def save_draft(self, task_id: int, code: AnswerCodes) -> httpx.Response:
        return self.http.post(f"/api/tasks/{task_id}/drafts", json={"result": build_annotation_result(code)})

    def submit_annotation(
        self, task_id: int, code: AnswerCodes, explanation: str = "", *, skip: bool = False
    ) -> httpx.Response:
        body = {
            "result": build_annotation_result(code, explanation),
            "lead_time": 5.0,
            "draft_id": 0,
            "unique_id": str(uuid4()),
        }
        body |= {"project": str(self.project_id), **({"was_cancelled": True} if skip else {})}
        return self.http.post(f"/api/tasks/{task_id}/annotations", params={"project": self.project_id}, json=body)

    def cast_vote(self, task_id: int, code: AnswerCodes, explanation: str = "", *, skip: bool = False) -> int:
        """Submit an annotation and return its id. A rejection raises `HTTPStatusError`."""
        return int(self.submit_annotation(task_id, code, explanation, skip=skip).raise_for_status().json()["id"])

    def withdraw_vote(self, annotation_id: int, code: AnswerCodes) -> httpx.Response:
        """Press Skip on an earlier answer while `code` is selected."""
        body = {
            "result": build_annotation_result(code),
            "lead_time": 9.0,
            "was_cancelled": True,
            "project": str(self.project_id),
        }
        return self.http.patch(f"/api/annotations/{annotation_id}", params={"project": self.project_id}, json=body)

    def cancel_skip(self, annotation_id: int) -> httpx.Response:
        return self.http.delete(f"/api/annotations/{annotation_id}", params={"project": self.project_id})


def build_annotation_result(code: AnswerCodes, explanation: str = "") -> list[dict[str, Any]]:
    """Return the `result` list that the labeling page submits.

    A multi-label answer is one string of joined codes. `explanation` belongs to the first question.
    """
    codes = {MAIN_QUESTION: code} if isinstance(code, str) else code
    values = [
        (format_label_control(name), "choices", {"choices": split_selected_labels(c) or [c]})
        for name, c in codes.items()
    ]
    if explanation:
        values.append((format_explanation_control(next(iter(codes))), "textarea", {"text": [explanation]}))
    return [{"from_name": name, "to_name": "field_1", "type": kind, "value": value} for name, kind, value in values]
