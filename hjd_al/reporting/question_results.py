"""One question's votes and estimates, for the exports, the report and the data set card."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from hjd_al.config.settings import QuestionSpec, Settings
from hjd_al.storage import Store
from hjd_al.storage.ledger import FinalAnswer
from hjd_al.storage.results import ItemEstimate
from hjd_al.task import VotedItem, drop_top_up_votes
from hjd_al.util.arrays import Floats, Ints


class QuestionResults:
    """The votes are read at once, and everything else on first use, since an export needs none of the arrays.

    The arrays have a row for each of `voted_items` and, except for `disagreement`, a column for each label. An item
    without an MJD or a prediction has NaN there.
    """

    def __init__(self, spec: QuestionSpec, store: Store) -> None:
        self.name = spec.name
        self.task = spec.task
        self.question = spec.question
        self.store = store.for_question(spec.name)
        self.voted_items = self.store.ledger.list_voted_items()
        self.row_by_item_key = {voted_item.item.key: row for row, voted_item in enumerate(self.voted_items)}

    def find_voted_item(self, item_key: int) -> VotedItem | None:
        row = self.row_by_item_key.get(item_key)
        return None if row is None else self.voted_items[row]

    @cached_property
    def answers(self) -> list[FinalAnswer]:
        return self.store.ledger.list_answers()

    @cached_property
    def estimates(self) -> dict[int, ItemEstimate]:
        return self.store.results.get_estimates()

    @cached_property
    def counts(self) -> Ints:
        return np.array(list(map(self.question.count_votes, self.voted_items)), int).reshape(-1, len(self.task.labels))

    @cached_property
    def vote_shares(self) -> Floats:
        return self.counts / np.array([len(voted_item.votes) for voted_item in self.voted_items], float)[:, None]

    @cached_property
    def first_vote_shares(self) -> Floats:
        """The vote shares without top-up votes. An item that has no other vote has NaN."""
        shares = [
            np.divide(self.question.count_votes(voted_item), len(voted_item.votes) or np.nan)
            for voted_item in drop_top_up_votes(self.voted_items)
        ]
        return np.array(shares, float).reshape(-1, len(self.task.labels))

    @property
    def has_top_up_votes(self) -> bool:
        return any(vote.is_top_up for voted_item in self.voted_items for vote in voted_item.votes)

    @cached_property
    def mjds(self) -> Floats:
        return self._build_array({key: estimate.mjd for key, estimate in self.estimates.items()})

    @cached_property
    def predictions(self) -> Floats:
        return self._build_array({key: estimate.prediction for key, estimate in self.estimates.items()})

    @cached_property
    def probabilities(self) -> Floats:
        """The MJDs, or the vote shares for an item without one."""
        return np.where(np.isnan(self.mjds), self.vote_shares, self.mjds)

    @cached_property
    def disagreement(self) -> Floats:
        return self.question.compute_disagreement(self.probabilities)

    def _build_array(self, distributions_by_key: Mapping[int, Mapping[str, float] | None]) -> Floats:
        labels = self.task.labels
        rows = map(distributions_by_key.get, self.row_by_item_key)
        probabilities = [[row.get(label, 0) if row else np.nan for label in labels] for row in rows]
        return np.array(probabilities, float).reshape(-1, len(labels))


def read_question_results(settings: Settings, store: Store) -> list[QuestionResults]:
    """Return the results of all questions, starting with the one in [task]."""
    return [QuestionResults(spec, store) for spec in settings.question_specs.values()]
