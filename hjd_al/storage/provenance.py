"""How each item was selected."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sqlite_utils import Database

# What a selector does while it lacks its input: explanations, voted items or a predictor.
COLD_START_METHODS = {
    "explanation": "centroid",
    "content": "centroid",
    "least-confidence": "random",
    "coverage": "unweighted-coverage",
}
_METHODS_KEY = "selection_methods"  # in the JSON of `rounds.settings`: the item keys by method
# A round without a row in `draws` ran no selector: it replaced votes, or recovered items after a restore.
SELECTING_ROUNDS_SUBQUERY = "(SELECT * FROM rounds WHERE number IN (SELECT round FROM draws))"
_FIRST_TRAINING_VOTES_QUERY = """
    SELECT min(recorded_at), min(recorded_at) FILTER (WHERE explanation != '') FROM ledger
    WHERE kind = 'vote' AND item NOT IN (SELECT item FROM selections WHERE split = 'holdout')"""


def add_selection_methods(settings: Mapping[str, Any], methods: Mapping[int, str]) -> dict[str, Any]:
    """Return a round's serialised `settings` with the selection method of each item key in `methods`."""
    keys_by_method = defaultdict(list)
    for key, method in methods.items():
        keys_by_method[method].append(key)
    return {**settings, _METHODS_KEY: keys_by_method}


class ProvenanceRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def get_selection_methods(self) -> dict[int, str]:
        """Return the method by item key, for the training items that a selector chose."""
        first_vote_at, first_explanation_at = self.db.execute(_FIRST_TRAINING_VOTES_QUERY).fetchone()
        recorded: dict[tuple[int, int], str] = {}
        inferred: dict[int, str] = {}
        for round_number, settings_json, started_at in self.db.execute(
            f"SELECT number, settings, started_at FROM {SELECTING_ROUNDS_SUBQUERY}"
        ):
            if _METHODS_KEY in (settings := json.loads(settings_json)):
                recorded |= {(round_number, key): name for name, keys in settings[_METHODS_KEY].items() for key in keys}
            else:
                has_votes, has_explanations = (
                    timestamp is not None and timestamp <= started_at
                    for timestamp in (first_vote_at, first_explanation_at)
                )
                inferred[round_number] = _infer_method(settings, has_votes=has_votes, has_explanations=has_explanations)
        selections = self.db.execute("SELECT item, round FROM selections WHERE split = 'train'")
        return {
            item: method
            for item, round_number in selections
            if (method := recorded.get((round_number, item), inferred.get(round_number)))
        }


def _infer_method(settings: Mapping[str, Any], *, has_votes: bool, has_explanations: bool) -> str:
    """Reconstruct the method of a round that did not record it, from its settings and the votes stored before it."""
    kind = str(settings["selector"]["kind"])
    generates_explanations = settings["explainer"]["model"] and settings["estimator"]["kind"] != "votes"
    has_input = has_votes and (kind != "explanation" or has_explanations or generates_explanations)
    return kind if has_input else COLD_START_METHODS.get(kind, kind)
