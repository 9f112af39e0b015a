"""The passes that `reannotate` starts. Each gives an item a new task, which its earlier annotators may answer too."""

from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

from hjd_al.storage.campaign import CampaignRepository
from hjd_al.storage.sql import open_write_transaction

_CURRENT_CAMPAIGN_SUBQUERY = "(SELECT marker FROM campaigns WHERE purpose = 'votes')"
_INSERT_PASS_STATEMENT = f"""
    INSERT INTO reannotations VALUES (
        :item, (SELECT 2 + count(*) FROM reannotations WHERE item = :item), :round, {_CURRENT_CAMPAIGN_SUBQUERY},
        (SELECT nullif(task_id, 0) FROM tasks WHERE item = :item AND campaign = {_CURRENT_CAMPAIGN_SUBQUERY}))"""
# Task id 0 means that the current pass is unsent. The row stays, because it shows that the item's votes were billed.
_UNLINK_TASK_STATEMENT = (
    f"UPDATE tasks SET task_id = 0, deleted = 0 WHERE item = :item AND campaign = {_CURRENT_CAMPAIGN_SUBQUERY}"
)
_REQUEST_VOTES_STATEMENT = "INSERT INTO amendments (item, wanted) VALUES (:item, :vote_count)"


class ReannotationRepository:
    """It does not check the budget. To request votes, use `CampaignState`."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def add_round(self, settings: dict[str, Any], vote_counts: Mapping[int, int]) -> None:
        """Store a round that starts a new pass for each item key in `vote_counts`."""
        campaign = CampaignRepository(self.db)
        with open_write_transaction(self.db):
            campaign.add_round(settings, [])
            round_number = campaign.get_last_round()
            rows = [{"item": key, "round": round_number, "vote_count": count} for key, count in vote_counts.items()]
            for statement in (_INSERT_PASS_STATEMENT, _UNLINK_TASK_STATEMENT, _REQUEST_VOTES_STATEMENT):
                self.db.conn.executemany(statement, rows)

    def get_current_passes(self) -> dict[int, int]:
        """Return the latest pass by item key, for the items that have more than one."""
        return dict(self.db.execute("SELECT item, max(annotation_pass) FROM reannotations GROUP BY item"))

    def get_first_vote_counts(self) -> dict[int, int]:
        """Return the number of votes that each item's selection requested, which is independent of its votes."""
        return dict(self.db.execute("SELECT item, wanted FROM selections"))

    def get_first_rounds(self) -> dict[int, int | None]:
        """Return the round that selected each item. `VoteRequest.round` is that of its latest pass instead."""
        return dict(self.db.execute("SELECT item, round FROM selections"))

    def get_round_items(self, round_number: int) -> set[int]:
        """Return the keys of the items for which a round started a pass, including the first."""
        query = "SELECT item FROM selections WHERE round = :n UNION SELECT item FROM reannotations WHERE round = :n"
        return {row[0] for row in self.db.execute(query, {"n": round_number})}

    def get_superseded_task_ids(self, campaign_id: str) -> set[int]:
        query = "SELECT task_id FROM reannotations WHERE campaign = ? AND task_id"
        return {row[0] for row in self.db.execute(query, [campaign_id])}
