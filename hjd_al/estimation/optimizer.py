"""Maximum a posteriori estimation of the prior's parameters by L-BFGS-B, for every likelihood family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.special import log_softmax
lazy from scipy.optimize import minimize

from hjd_al.estimation.prior import PriorParameters
from hjd_al.util.arrays import Floats

_BIAS_PSEUDO_COUNT = 0.5  # Dirichlet prior on softmax(bias); unlike a normal prior, it allows very rare labels


@dataclass(frozen=True)
class ParameterBlock:
    """One field of `PriorParameters`, as a slice of the optimizer's vector.

    Attributes:
        prior: Mean and standard deviation. It dominates in small projects, and matters less with more votes.
        curvature: Approximate second derivative of the loss per item, for the preconditioner.
        is_dispersion: Whether `fix_dispersion` holds the block at its prior mean.
        degrees_of_freedom: If set, the prior is Student's t instead of normal.
        initial_value: The value to start from without a warm start. The default is the prior mean.
    """

    name: str
    shape: tuple[int, ...]
    prior: tuple[float, float]
    bounds: tuple[float, float]
    curvature: Floats | float
    is_dispersion: bool = False
    degrees_of_freedom: int = 0
    initial_value: Floats | None = None


def create_bias_block(
    label_count: int, curvature: Floats | float, initial_value: Floats | None = None
) -> ParameterBlock:
    # The normal prior only identifies the sum of the biases; the pseudo-counts provide the shrinkage.
    return ParameterBlock("bias", (label_count,), (0, 10), (-20, 20), curvature, initial_value=initial_value)


def create_weight_block(source_count: int, curvature: float) -> ParameterBlock:
    return ParameterBlock("weights", (source_count,), (0, 0.5), (0, 20), curvature)


def find_posterior_mode[Parameters: PriorParameters](
    blocks: list[ParameterBlock],
    create_parameters: Callable[..., Parameters],
    compute_log_likelihood_and_gradient: Callable[[Parameters], tuple[float, Floats]],
    *,
    item_count: int,
    warm_start: PriorParameters | None,
    fix_dispersion: bool,
    tolerances: Mapping[str, float],
) -> Parameters:
    """Return the maximum a posteriori parameters, or the initial values if `item_count` is 0.

    Args:
        blocks: In the order of the gradient. The first is the bias.
        create_parameters: Takes each block as a keyword argument, and `is_dispersion_fixed`.
        tolerances: The `ftol` and `gtol` of L-BFGS-B.
    """
    sizes = [prod(block.shape) for block in blocks]

    def pack_values(get_value: Callable[[ParameterBlock], Floats | float]) -> Floats:
        return np.concatenate([np.broadcast_to(get_value(block), block.shape).ravel() for block in blocks], dtype=float)

    def unpack_parameters(vector: Floats) -> Parameters:
        slices = np.split(vector, np.cumsum(sizes)[:-1])
        values = {block.name: part.reshape(block.shape)[()] for block, part in zip(blocks, slices, strict=True)}
        return create_parameters(**values, is_dispersion_fixed=fix_dispersion)

    initial_vector = pack_values(lambda block: block.prior[0] if block.initial_value is None else block.initial_value)
    if not item_count:
        return unpack_parameters(initial_vector)
    if warm_start:
        initial_vector = pack_values(lambda block: getattr(warm_start, block.name))
    prior_means, prior_sds = np.repeat([block.prior for block in blocks], sizes, axis=0).T
    degrees_of_freedom = pack_values(lambda block: block.degrees_of_freedom)
    bounds = np.repeat(
        [(block.prior[0],) * 2 if fix_dispersion and block.is_dispersion else block.bounds for block in blocks],
        sizes,
        axis=0,
    )
    # Diagonal preconditioning roughly equalizes the curvature, which halves the number of iterations.
    curvatures = 1 / np.minimum(prior_sds, 1) ** 2 + pack_values(lambda block: block.curvature) * item_count
    preconditioner = curvatures**-0.5

    def compute_loss_and_gradient(scaled_vector: Floats) -> tuple[float, Floats]:
        vector = scaled_vector * preconditioner
        parameters = unpack_parameters(vector)
        log_likelihood, gradient = compute_log_likelihood_and_gradient(parameters)
        log_shares = log_softmax(parameters.bias)
        log_likelihood += _BIAS_PSEUDO_COUNT * log_shares.sum()
        gradient[: len(log_shares)] += _BIAS_PSEUDO_COUNT * (1 - len(log_shares) * np.exp(log_shares))
        penalty, grad_penalty = _compute_penalty((vector - prior_means) / prior_sds, degrees_of_freedom)
        return float(penalty - log_likelihood), (grad_penalty / prior_sds - gradient) * preconditioner

    result = minimize(
        compute_loss_and_gradient,
        initial_vector / preconditioner,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds / preconditioner[:, None],
        options=dict(tolerances),
    )
    return unpack_parameters(result.x * preconditioner)


def _compute_penalty(z_scores: Floats, degrees_of_freedom: Floats) -> tuple[float, Floats]:
    """Return the negative log-prior and its gradient. The prior is normal where `degrees_of_freedom` is 0."""
    penalties = z_scores**2 / 2
    gradient = z_scores.copy()
    is_student = degrees_of_freedom > 0
    ratios = z_scores[is_student] ** 2 / degrees_of_freedom[is_student]
    penalties[is_student] = degrees_of_freedom[is_student] / 2 * np.log1p(ratios)
    gradient[is_student] /= 1 + ratios
    return float(penalties.sum()), gradient
