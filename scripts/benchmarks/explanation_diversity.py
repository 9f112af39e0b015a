"""Similarity among the explanations of one item (Chen et al., Table 20). Lower means more diverse."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from textblob.en import tag

from hjd_al.util.arrays import Floats

COLUMNS = ("words 1", "words 2", "words 3", "tags 1", "tags 2", "tags 3", "cosine", "Euclidean")


def compute_similarities(texts: Sequence[str], vectors: Floats) -> list[list[float]]:
    """Return one row of `COLUMNS` for each pair of `texts`. `vectors` has shape (n_texts, n_features)."""
    tagged = [tag(text) for text in texts]
    words = [[word.lower() for word, _ in pairs] for pairs in tagged]
    tags = [[pos_tag[:2] for _, pos_tag in pairs] for pairs in tagged]  # NN for NN, NNS and NNP, like universal tags
    return [
        [
            *(_compute_ngram_overlap(tokens[a], tokens[b], n) for tokens in (words, tags) for n in (1, 2, 3)),
            float(vectors[a] @ vectors[b]),
            float(1 / (1 + np.linalg.norm(vectors[a] - vectors[b]))),
        ]
        for a, b in combinations(range(len(texts)), 2)
    ]


def _compute_ngram_overlap(tokens_a: list[str], tokens_b: list[str], n: int) -> float:
    """Return the share of both texts' n-grams that also occur in the other text."""
    a, b = ([tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)] for tokens in (tokens_a, tokens_b))
    return (sum(gram in b for gram in a) + sum(gram in a for gram in b)) / max(1, len(a) + len(b))
