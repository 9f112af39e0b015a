"""Each round's inclusion probabilities, which weight the voted items to represent the pool."""

from dataclasses import dataclass

import numpy as np
from sqlite_utils import Database

from hjd_al.storage.clusters import REDUNDANT_MIRRORS_QUERY
from hjd_al.storage.sql import IS_MAIN_OR_QUESTION_VOTE, IS_SECONDARY_ONLY_VOTE
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.arrays import Ints

# A secondary question's answers may have been imported before the item was sent, so sampling did not affect them.
_SELECTIONS_SUBQUERY = f"""(
    SELECT item, round, split FROM selections JOIN rounds ON number = round WHERE NOT EXISTS (
        SELECT 1 FROM ledger
        WHERE item = selections.item AND {IS_SECONDARY_ONLY_VOTE} AND {IS_MAIN_OR_QUESTION_VOTE}
            AND recorded_at <= started_at))"""
_SAMPLED_ITEMS_QUERY = (
    f"SELECT item, round FROM {_SELECTIONS_SUBQUERY} JOIN draws USING (round) WHERE split = 'holdout' OR by_selector"
)


@dataclass(frozen=True)
class SamplingRecord:
    round: int
    probability: float  # inclusion probability of each text that was in the pool
    held_out_probability: float | None  # for texts in reserved clusters; `probability` then covers the rest
    last_item: int  # items with higher keys were added later
    is_recorded: bool  # if false, reconstructed later as if all items had been in the pool from the start


class SamplingRepository:
    """`list_selected_items`, `get_sampled_rounds` and `get_last_eligible_rounds` apply to one question."""

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self._query_parameters = {"question": question}

    def record_probability(
        self, probability: float, *, by_selector: bool, held_out_probability: float | None = None
    ) -> None:
        """Record the latest round's `probability` of being held out or, with `by_selector`, of being selected."""
        self.db.execute(
            "INSERT INTO draws SELECT max(number), ?, ?, (SELECT max(key) FROM items), 1, ? FROM rounds",
            [probability, by_selector, held_out_probability],
        )

    def list_all(self) -> list[SamplingRecord]:
        rows = self.db.execute("SELECT round, chance, held_out_chance, last_item, recorded FROM draws ORDER BY round")
        return [
            SamplingRecord(round_number, probability, held_out_probability, last_item, bool(is_recorded))
            for round_number, probability, held_out_probability, last_item, is_recorded in rows
        ]

    def list_selected_items(self) -> list[int]:
        """Return the keys of the items that have their votes because a round selected them."""
        return [item for item, *_ in self.db.execute(f"SELECT * FROM {_SELECTIONS_SUBQUERY}", self._query_parameters)]

    def get_sampled_rounds(self) -> dict[int, int]:
        """Return the round by item key, for the items that were selected with a known probability."""
        return dict(self.db.execute(_SAMPLED_ITEMS_QUERY, self._query_parameters))

    def get_last_eligible_rounds(self) -> dict[int, int]:
        """Return, for each voted item, the last round that could have sampled it, or 0."""
        query = f"""SELECT item, coalesce(round, (SELECT max(number) FROM rounds WHERE started_at <= first), 0)
                    FROM (SELECT item, min(recorded_at) AS first FROM ledger
                          WHERE {IS_MAIN_OR_QUESTION_VOTE} GROUP BY item)
                    LEFT JOIN {_SELECTIONS_SUBQUERY} USING (item)"""
        return dict(self.db.execute(query, self._query_parameters))

    def get_population_keys(self) -> tuple[Ints, Ints]:
        """Return the sorted keys of the items that label shares describe, and the first key with each one's text."""
        query = f"""SELECT key, coalesce(original, key) FROM items LEFT JOIN copies ON item = key
                   WHERE key NOT IN (SELECT item FROM withdrawals)
                    AND coalesce(original, key) NOT IN ({REDUNDANT_MIRRORS_QUERY}) ORDER BY key"""
        keys, original_keys = np.fromiter(self.db.execute(query), (np.int64, 2)).reshape(-1, 2).T
        return keys, original_keys
