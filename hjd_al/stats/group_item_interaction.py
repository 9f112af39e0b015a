"""Exact tests for items on which a group of annotators differs from the others by more than it usually does."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax
lazy from scipy.stats import false_discovery_control

from hjd_al.util.arrays import Floats, Ints, Mask

FALSE_DISCOVERY_RATE = 0.05


class InteractionTests(NamedTuple):
    """Arrays of shape (n_items,). `min_p_values` are the smallest that each item's margins allow."""

    p_values: Floats
    min_p_values: Floats


def compute_interaction_p_values(tables: Ints) -> InteractionTests:
    """Test each item's 2 x 2 table against the Mantel-Haenszel odds ratio of the other items.

    `tables` has shape (n_items, 2, 2): the group and the others, by the votes with and without some property. Given its
    margins, a table follows Fisher's noncentral hypergeometric distribution. The null hypothesis is an odds ratio
    between 1 and the common one, so an item on which the usual gap merely vanishes is not significant.
    """
    unique_tables, table_indices = np.unique(tables.reshape(-1, 4), axis=0, return_inverse=True)
    products = unique_tables[:, :2] * unique_tables[:, [3, 2]] / np.maximum(unique_tables.sum(1, keepdims=True), 1)
    concordant, discordant = (products[table_indices].sum(0) - products + 0.5).T
    log_odds_ratios = np.log(concordant / discordant)[:, None]
    # A shift raises the diagonal cells and lowers the others, which keeps the margins.
    min_shifts = -unique_tables[:, [0, 3]].min(1, keepdims=True)
    max_shifts = unique_tables[:, [1, 2]].min(1, keepdims=True)
    shifts = min_shifts + np.arange((max_shifts - min_shifts).max() + 1)
    cells = unique_tables[:, None] + np.minimum(shifts, max_shifts)[..., None] * [1, -1, -1, 1]
    log_weights = np.where(shifts <= max_shifts, -gammaln(cells + 1).sum(-1), -np.inf)
    upper, lower = (
        softmax(log_weights + bound * shifts, axis=1)
        for bound in (log_odds_ratios.clip(min=0), log_odds_ratios.clip(max=0))
    )
    tails = np.minimum(upper.sum(1, where=shifts >= 0), lower.sum(1, where=shifts <= 0))
    min_tails = np.minimum(upper[shifts == max_shifts], lower[:, 0])
    return InteractionTests(*(np.minimum(2 * values, 1)[table_indices] for values in (tails, min_tails)))


def find_discoveries(p_values: Floats, min_p_values: Floats) -> tuple[Mask, Mask]:
    """Return masks of the rejected and of the testable hypotheses, by Gilbert's (2005) procedure for discrete tests.

    It applies Benjamini-Hochberg to the tests that could pass Tarone's correction. All arrays have shape (n_tests,).
    """
    thresholds = FALSE_DISCOVERY_RATE / np.arange(1, len(p_values) + 2)
    testable_counts = np.searchsorted(np.sort(min_p_values), thresholds, side="right")
    is_testable = min_p_values <= thresholds[np.argmax(testable_counts <= np.arange(1, len(thresholds) + 1))]
    is_rejected = np.zeros(len(p_values), bool)
    if is_testable.any():
        is_rejected[is_testable] = false_discovery_control(p_values[is_testable]) <= FALSE_DISCOVERY_RATE
    return is_rejected, is_testable
