"""Combine the embeddings and character n-grams of an item's texts into features for a head.

The code on an exported model's card computes the same features: see `reporting/export/model_code.py.jinja`.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
lazy from sklearn.feature_extraction import DictVectorizer
lazy from sklearn.feature_extraction.text import HashingVectorizer
lazy from sklearn.preprocessing import normalize

from hjd_al.util.arrays import Floats, Ints

# Ridge penalizes all features equally, so an informative scalar is repeated once per this many other features.
PAIR_FEATURES_PER_REPEAT = 16
FEATURES_PER_REPEAT = 4


def hash_character_ngrams(texts: Sequence[str], feature_count: int) -> Floats:
    """Return unit vectors of shape (n_texts, feature_count), as `HashingVectorizer` does for whole texts.

    No n-gram spans two words, so each distinct word is hashed only once.
    """
    word_counter = DictVectorizer(dtype=np.float32, sort=False)
    # The empty word has no n-grams, and keeps the vocabulary from being empty.
    word_counts = word_counter.fit_transform(Counter(["", *text.lower().split()]) for text in texts)
    vectorizer = HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 5), n_features=feature_count, norm=None, dtype=np.float32
    )
    return np.asarray(normalize(word_counts @ vectorizer.transform(word_counter.feature_names_)).toarray())


def compute_option_features(stems: Floats, options: Floats) -> tuple[Floats, Floats]:
    """Return each option's cosine with its stem, (n_items, n_options), and features, (n_items, n_features).

    `stems` has shape (n_items, n_dimensions), and `options` has shape (n_items, n_options, n_dimensions).
    """
    products = stems[:, None] * options
    cosines = products.sum(2, keepdims=True)
    features = np.concatenate([options, products, cosines.repeat(options.shape[2] // FEATURES_PER_REPEAT, 2)], axis=2)
    return cosines[..., 0], features.reshape(len(stems), -1)


def compute_comparison_features(vectors: Floats, ngrams: Floats, other_feature_count: int) -> Floats:
    """Return the distances between every two fields, in meaning and in spelling, with shape (n_items, n_features).

    `vectors` and `ngrams` are unit vectors of shape (n_items, n_fields, n_dimensions). Their Euclidean distance is a
    function of the cosine that separates near-duplicates better.
    """
    # Rounding to fp16 changes a vector's length, and the square root would amplify that for equal texts.
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-12)
    first, second = np.triu_indices(vectors.shape[1], 1)
    cosines = np.hstack([(values @ values.mT)[:, first, second] for values in (vectors, ngrams)])
    repeat_count = max(1, other_feature_count // (FEATURES_PER_REPEAT * cosines.shape[1]))
    return np.asarray(np.sqrt(np.maximum(2 - 2 * cosines, 0)).repeat(repeat_count, axis=1))


def compute_pair_embedding_features(vectors: Floats) -> Floats:
    """Return (n_items, n_features) from embeddings of shape (n_items, n_fields, n_dimensions).

    The last two fields are the compared texts. Features that indicate the preferred text change sign when the texts are
    swapped; the similarity, which indicates a tie, does not.
    """
    *context_fields, text_a, text_b = np.moveaxis(vectors, 1, 0)
    difference = text_a - text_b
    relevance = [(difference * field).sum(1) for field in context_fields]
    return _append_repeated_columns(difference, [*relevance, (text_a * text_b).sum(1)])


def compute_pair_character_features(ngrams: Floats, lengths: Ints) -> Floats:
    """Return (n_items, n_features) from `ngrams`, (n_items, 2, n_ngrams), and `lengths`, (n_items, 2)."""
    log_length_ratio = np.log1p(lengths[:, 0]) - np.log1p(lengths[:, 1])
    return _append_repeated_columns(ngrams[:, 0] - ngrams[:, 1], [log_length_ratio, np.abs(log_length_ratio)])


def _append_repeated_columns(features: Floats, columns: list[Floats]) -> Floats:
    repeat_count = max(1, features.shape[1] // PAIR_FEATURES_PER_REPEAT)
    return np.hstack([features, np.stack(columns, axis=1).repeat(repeat_count, axis=1)], dtype=np.float32)
