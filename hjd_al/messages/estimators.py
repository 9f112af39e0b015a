"""Descriptions of the estimators, for the methods paragraph of a data set's card."""

from collections.abc import Callable


def describe_estimator(kind: str, cite: Callable[[str], str], *, has_judge: bool) -> str:
    """Describe the estimator `kind`. `cite` formats the citation of a reference key."""
    if kind == "votes":
        return "The estimates are the votes, smoothed toward the overall label shares."
    if kind == "paper":
        return f"Following {cite('chen')}, an LLM gave the distribution from the votes and their explanations."
    judge_clause = f" and an LLM's label probabilities, an idea from {cite('chen')}" if has_judge else ""
    return (
        f"Its estimator updates a prior with the item's votes. The prior comes from text features{judge_clause}. "
        "The weight of each source and the leaning of each annotator were fitted to our votes alone."
    )
