"""The card's account of how votes were allocated to items, from the votes themselves."""

from collections.abc import Iterator, Sequence
from statistics import median_low

from hjd_al.messages import format_count
from hjd_al.task import VotedItem


def describe_allocation(voted_items: Sequence[VotedItem]) -> Iterator[str]:
    """Yield sentences on the top-up votes and the fixed sample, if there are any."""
    top_up_counts = [len(voted_item.votes) - len(voted_item.unconditional_votes) for voted_item in voted_items]
    if topped_count := sum(count > 0 for count in top_up_counts):
        yield (
            f"{format_count(topped_count, 'item')} got more votes because of their first ones "
            f"({sum(top_up_counts):,} in all, up to {max(top_up_counts)} each), where a vote was expected to reduce "
            "the error most. Raw shares and agreement over all votes are therefore biased."
        )
    if vote_counts := [len(voted_item.votes) for voted_item in voted_items if voted_item.in_fixed_sample]:
        usual_count = median_low(vote_counts)
        larger_counts = [count for count in vote_counts if count > usual_count]
        yield (
            f"A random sample of {format_count(len(vote_counts), 'training item')} got a number of votes that did not "
            f"depend on any vote (median {usual_count}"
            + (f"; up to {max(larger_counts)} on {len(larger_counts):,} of them)." if larger_counts else ").")
        )
