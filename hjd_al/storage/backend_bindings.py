"""Bindings of the campaign to an annotation backend: one for votes, and one for reviews."""

import secrets
from dataclasses import dataclass
from typing import Literal

from sqlite_utils import Database

from hjd_al.storage.sql import open_write_transaction

Purpose = Literal["votes", "review"]


@dataclass(frozen=True)
class BackendBinding:
    """The backend that items were last sent to.

    The fields from `url` to `unconfirmed_at` apply to Label Studio only.
    """

    campaign_id: str
    purpose: Purpose
    url: str | None = None
    project_id: int | None = None
    page_hash: str | None = None
    unconfirmed_at: float | None = None  # when an unanswered create request was sent
    backend_kind: str = "studio"  # as in board.kind
    link: str | None = None  # where annotators find the items
    has_access_control: bool = False  # true for the private server, the only backend that enforces vote limits


class BindingRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def get_binding(self, purpose: Purpose = "votes") -> BackendBinding | None:
        query = """SELECT marker, purpose, url, project_id, page_hash, unconfirmed_at, board, link, has_gate
                   FROM campaigns WHERE purpose = ?"""
        row = self.db.execute(query, [purpose]).fetchone()
        return BackendBinding(*row) if row else None

    def list_campaign_urls(self) -> list[tuple[str, str | None]]:
        """Return (campaign id, URL) of every binding, including those from before a move."""
        return self.db.execute("SELECT marker, url FROM campaigns").fetchall()

    def get_or_create(self, purpose: Purpose = "votes", backend_kind: str = "studio") -> BackendBinding:
        """Return the binding for `purpose`, creating it if necessary.

        The campaign id is stored before any server receives it, so a crash cannot orphan a Label Studio project.
        """
        new_binding = BackendBinding(f"hjd-al-{secrets.token_hex(8)}", purpose, backend_kind=backend_kind)
        return self.save_binding(self.get_binding(purpose) or new_binding)

    def save_binding(self, binding: BackendBinding) -> BackendBinding:
        if binding != self.get_binding(binding.purpose):
            row = {
                "marker": binding.campaign_id,
                "purpose": binding.purpose,
                "url": binding.url,
                "project_id": binding.project_id,
                "page_hash": binding.page_hash,
                "unconfirmed_at": binding.unconfirmed_at,
                "board": binding.backend_kind,
                "link": binding.link,
                "has_gate": binding.has_access_control,
            }
            with open_write_transaction(self.db):
                self.db.table("campaigns").upsert(row, pk="marker")
        return binding

    def release_binding(self, purpose: Purpose) -> None:
        with self.db.atomic():
            self.db.execute("UPDATE campaigns SET purpose = 'left' WHERE purpose = ?", [purpose])
