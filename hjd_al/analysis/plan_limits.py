"""Constraints on a plan: the size of a team that is the target population, and the available vote sources."""

import os
from collections import defaultdict

from hjd_al.backends.label_studio.credentials import URL_VARIABLE
from hjd_al.campaign_state import CampaignState
from hjd_al.config.settings import Settings
from hjd_al.estimation.estimators import create_estimator
from hjd_al.evidence.pair_order import to_canonical_item
from hjd_al.questions import Question
from hjd_al.schemas import UpdateSummary, VoteSources
from hjd_al.storage import Store
from hjd_al.storage.ledger import Ledger


def get_team_size(settings: Settings, summary: UpdateSummary | None, planned_size: int) -> int | None:
    """Return the team size if the MJDs estimate a team's vote distribution, and otherwise None."""
    if summary and summary.items:
        return max(summary.team_split.members, planned_size) if summary.team_split else None
    return planned_size if settings.population == "team" and create_estimator(settings).uses_annotator_effects else None


def count_pooled_votes(question: Question, ledger: Ledger) -> dict[int, int]:
    """Return, by item key, the number of annotators who voted on the item or on a copy of its text."""
    annotators = defaultdict[int, set[int]](set)
    text_hashes = {}
    for voted_item in ledger.list_voted_items():
        text_hash = text_hashes[voted_item.item.key] = to_canonical_item(question, voted_item.item).text_hash
        annotators[text_hash].update(vote.annotator for vote in voted_item.votes)
    return {key: len(annotators[text_hash]) for key, text_hash in text_hashes.items()}


def get_planned_vote_sources(settings: Settings, store: Store) -> VoteSources:
    """Return the vote sources that a plan can rely on.

    Before the first round, only the environment shows that the server will be an existing one without guest links.
    """
    sources = CampaignState.read(settings, store).get_vote_sources()
    sources.has_guest_links &= not os.environ.get(URL_VARIABLE, "").strip()
    return sources
