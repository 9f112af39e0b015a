"""Ridge regression on frozen features, with leave-one-item-out outputs in closed form."""

import hashlib
from dataclasses import dataclass
from functools import reduce

import numpy as np
lazy from scipy.linalg import eigh

from hjd_al.util.arrays import Floats, Ints

_PENALTIES = np.geomspace(0.03, 1000, 14)  # for features scaled to a unit vector
# Beyond this, single precision halves the time and the memory. It moves an output by about 0.0001.
_MAX_FLOAT64_SIZE = 200_000
_CHUNK_COUNT = 8  # an array as large as the features is squared in chunks, to save memory
_MIN_POOLED_LEVERAGE_ROWS = 2000
_MAX_BATCHED_ROWS = 100


@dataclass(frozen=True)
class RidgeFit:
    coefficients: Floats  # (n_features, n_outputs)
    intercept: Floats  # (n_outputs,)
    loo_predictions: Floats  # (n_items, n_outputs): each item's prediction from a fit without it

    def predict(self, features: Floats) -> Floats:
        return np.asarray(features @ self.coefficients + self.intercept)


class RidgeDesign:
    """The singular value decomposition of standardized features, which serves all targets and penalties.

    Args:
        features: Shape (n_items, n_features), with at least two items.
        weights: Shape (n_items,).
        clusters: Shape (n_items,). Items of one cluster are left out together, unless that would leave no item.
        pool_leverages: Whether a tall design without clusters may give all items the mean leverage (generalized
            cross-validation), which halves the time. The left-out predictions are then only right on average.
    """

    def __init__(
        self, features: Floats, weights: Floats, clusters: Ints | None = None, *, pool_leverages: bool = False
    ) -> None:
        dtype = np.float64 if features.size <= _MAX_FLOAT64_SIZE else np.float32
        row_count, feature_count = features.shape
        self._unit_weights = weights / weights.sum()
        self._sqrt_weights = np.sqrt(weights / weights.mean())[:, None]
        self._cluster_rows = _list_cluster_rows(clusters)
        features = features.astype(dtype, copy=False)
        self._center = self._unit_weights.astype(dtype) @ features
        x = features - self._center  # the largest array of an update, so it is changed in place
        x *= self._sqrt_weights.astype(dtype)
        feature_sd = np.sqrt(np.einsum("ij,ij->j", x, x) / row_count)
        # Adding a tenth of the mean SD keeps a nearly constant feature from dominating on a new item.
        self._scale = (feature_sd + 0.1 * feature_sd.mean() + 1e-9) * np.sqrt(feature_count, dtype=dtype)
        x /= self._scale

        is_wide = row_count <= feature_count
        eigenvalues, vectors = _decompose_gram_matrix(x @ x.T if is_wide else x.T @ x)
        self._inverse_eigenvalues = 1 / (eigenvalues[:, None] + _PENALTIES.astype(dtype))  # (n_components, n_penalties)
        self._shrinkage = eigenvalues[:, None] * self._inverse_eigenvalues
        # The left singular vectors U, and x.T @ U, are each a product of factors that need not be multiplied out.
        self._left_factors = [vectors] if is_wide else [x, vectors / np.sqrt(eigenvalues)]
        self._right_factors = [x.T, vectors] if is_wide else [vectors * np.sqrt(eigenvalues)]
        is_tall = row_count >= max(2 * feature_count, _MIN_POOLED_LEVERAGE_ROWS)
        if pool_leverages and is_tall and not self._cluster_rows:
            leverages = self._shrinkage.sum(0) / row_count
        else:
            self._left_factors = [basis := reduce(np.matmul, self._left_factors)]
            leverages = np.vstack([np.square(chunk) @ self._shrinkage for chunk in np.array_split(basis, _CHUNK_COUNT)])
        self._leverages = self._unit_weights[:, None] + leverages  # (n_items, n_penalties)

    def fit_targets(self, targets: Floats) -> RidgeFit:
        """Fit `targets`, (n_items, n_outputs), giving each output the penalty with the lowest leave-one-out error."""
        target_center = self._unit_weights @ targets
        y = (self._sqrt_weights * (targets - target_center)).astype(self._scale.dtype)
        projected = reduce(np.matmul, self._left_factors, y.T)  # (n_outputs, n_components)
        shrunk = (self._shrinkage[:, :, None] * projected.T[:, None]).reshape(-1, len(_PENALTIES) * len(projected))
        fitted = _apply_factors(self._left_factors, shrunk).reshape(len(y), len(_PENALTIES), -1)
        residuals = y[:, None] - fitted  # (n_items, n_penalties, n_outputs)
        left_out_residuals = residuals / (1 - self._leverages[:, :, None])
        for rows in self._cluster_rows:
            left_out_residuals[rows] = self._compute_cluster_residuals(rows, residuals[rows])
        best_indices = np.einsum("ipo,ipo->po", left_out_residuals, left_out_residuals).argmin(0)

        dual = projected.T * self._inverse_eigenvalues[:, best_indices]
        coefficients = (_apply_factors(self._right_factors, dual) / self._scale[:, None]).astype(np.float64)
        errors = left_out_residuals[:, best_indices, np.arange(len(best_indices))]
        intercept = target_center - self._center @ coefficients
        return RidgeFit(coefficients, intercept, targets - errors / self._sqrt_weights)

    def _compute_cluster_residuals(self, rows: Ints, residuals: Floats) -> Floats:
        """Return the residuals of `rows` from a fit without them. Both have shape (n_rows, n_penalties, n_outputs)."""
        [basis] = self._left_factors
        directions = np.hstack([np.sqrt(self._unit_weights[rows, None]), basis[rows]])
        factors = np.sqrt(np.vstack([np.ones(len(_PENALTIES)), self._shrinkage])).T
        # A small cluster is solved for all penalties in one call, and a large one for each, to save memory.
        batches = np.array_split(np.arange(len(factors)), 1 if len(rows) <= _MAX_BATCHED_ROWS else len(factors))
        solutions = [
            _compute_left_out_residuals(directions * factors[batch, None], residuals[:, batch].swapaxes(0, 1))
            for batch in batches
        ]
        return np.concatenate(solutions).swapaxes(0, 1)


class RidgeDesignCache:
    """Reuses a `RidgeDesign` for equal arguments, as for all labels of a "multi" question."""

    def __init__(self) -> None:
        self._designs: dict[bytes, RidgeDesign] = {}

    def get_design(self, features: Floats, weights: Floats, clusters: Ints | None) -> RidgeDesign:
        digest = hashlib.sha256(repr(features.shape).encode())
        for array in (features, weights) if clusters is None else (features, weights, clusters):
            digest.update(np.ascontiguousarray(array).data)
        if (key := digest.digest()) not in self._designs:
            self._designs[key] = RidgeDesign(features, weights, clusters)
        return self._designs[key]


def aggregate_duplicates(text_hashes: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the first row of each distinct text, each row's text index, and `values` summed by text.

    `text_hashes` has shape (n_items,) and `values` has shape (n_items, n_columns). A head is fitted to one row per
    text, since a left-out item would otherwise leak through its duplicate.
    """
    _, first_rows, text_indices = np.unique(text_hashes, return_index=True, return_inverse=True)
    return first_rows, text_indices, np.column_stack([np.bincount(text_indices, column) for column in values.T])


def compute_left_out_sums(values: Floats, clusters: Ints | None) -> Floats:
    """Return, for each row of `values`, the sum of the rows that are left out with it, including itself."""
    sums = values.copy()
    for rows in _list_cluster_rows(clusters):
        sums[rows] = values[rows].sum(0)
    return sums


def _list_cluster_rows(clusters: Ints | None) -> list[Ints]:
    """Return the row indices of each cluster that has more than one item, but not all items."""
    if clusters is None:
        return []
    order = np.argsort(clusters, kind="stable")
    cluster_rows = np.split(order, np.flatnonzero(clusters[order][1:] != clusters[order][:-1]) + 1)
    return [rows for rows in cluster_rows if 1 < len(rows) < len(clusters)]


def _compute_left_out_residuals(hat_roots: Floats, residuals: Floats) -> Floats:
    """Solve (I - H) x = residuals for each H = hat_root @ hat_root.T, using the Woodbury identity if it is cheaper."""
    row_count, rank = hat_roots.shape[1:]
    if row_count <= rank:
        return np.linalg.solve(np.eye(row_count) - hat_roots @ hat_roots.mT, residuals)
    correction = np.linalg.solve(np.eye(rank) - hat_roots.mT @ hat_roots, hat_roots.mT @ residuals)
    return np.asarray(residuals + hat_roots @ correction)


def _apply_factors(factors: list[Floats], columns: Floats) -> Floats:
    """Return the product of `factors` and `columns`, evaluated from the right."""
    for factor in reversed(factors):
        columns = factor @ columns
    return columns


def _decompose_gram_matrix(gram: Floats) -> tuple[Floats, Floats]:
    """Return the positive eigenvalues of `gram` in ascending order, and their eigenvectors."""
    eigenvalues, vectors = eigh(gram.T, driver="evd", overwrite_a=True)  # the transpose has LAPACK's memory order
    is_nonzero = eigenvalues > max(1e-9, np.finfo(gram.dtype).eps * eigenvalues[-1])
    return eigenvalues[is_nonzero], vectors[:, is_nonzero]
