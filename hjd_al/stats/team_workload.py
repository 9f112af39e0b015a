"""The distribution of further votes over annotators, and the KL that a small team adds. Every forecast uses this."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import Self

from hjd_al.schemas import TeamSamplingError
from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST, AnnotatorVariance

_MAX_GUEST_VOTES = 2 * VOTES_PER_GUEST


@dataclass(frozen=True)
class TeamWorkload:
    vote_counts: list[float]  # current votes per annotator, in descending order
    size: int  # this many annotators cast further votes: the most active ones, then new ones
    variance: AnnotatorVariance

    @classmethod
    def from_vote_counts(cls, vote_counts: Iterable[float], variance: AnnotatorVariance) -> Self:
        """The team is those who have more votes than a guest or, if nobody has, everyone."""
        counts = sorted(vote_counts, reverse=True)
        return cls(counts, sum(count > _MAX_GUEST_VOTES for count in counts) or len(counts), variance)

    @classmethod
    def from_sampling_error(cls, team: TeamSamplingError, total_votes: int) -> Self:
        """If `team` has no workloads, its annotators share `total_votes` equally."""
        vote_counts: list[float] = [*Counter(team.people_by_votes).elements()] or [
            total_votes / team.people
        ] * team.people
        return cls.from_vote_counts(
            vote_counts, AnnotatorVariance(team.person_kl, team.half_known_after, team.level_people)
        )

    @property
    def has_members(self) -> bool:
        """Whether any annotator has more votes than a guest."""
        return any(count > _MAX_GUEST_VOTES for count in self.vote_counts)

    def count_annotators(self, votes_per_item: float, item_count: int, guest_count: int = 0) -> int:
        """Return the number of annotators besides guests that `votes_per_item` takes, since nobody votes twice."""
        return max(self.size, ceil(votes_per_item - guest_count * VOTES_PER_GUEST / item_count - 1e-9))

    def forecast_vote_counts(self, annotator_count: int, new_votes: float) -> list[float]:
        """Return each annotator's vote count after `annotator_count` of them have split `new_votes` equally."""
        padded_counts = [*self.vote_counts, *[0] * (annotator_count - len(self.vote_counts))]
        totals = [
            current + new_votes / annotator_count * (index < annotator_count)
            for index, current in enumerate(padded_counts)
        ]
        return [total for total in totals if total]

    def forecast_sampling_kl(self, annotator_count: int, new_votes: float, guest_count: int = 0) -> float:
        """Return the annotator sampling KL after `new_votes`, of which `guest_count` guests cast their share."""
        team_votes = max(0, new_votes - guest_count * VOTES_PER_GUEST)
        vote_counts = self.forecast_vote_counts(annotator_count, team_votes) + [VOTES_PER_GUEST] * guest_count
        return max(0.0, self.variance.compute_sampling_kl(vote_counts))
