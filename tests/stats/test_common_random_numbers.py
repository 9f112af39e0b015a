import numpy as np
import pytest

from hjd_al.stats.common_random_numbers import use_common_random_numbers
from hjd_al.stats.mixture import DirichletMixture
from hjd_al.stats.scaled_dirichlet import ScaledDirichlet

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(2, size=(12, 3)) * RNG.integers(2, size=(12, 1))
MEANS = RNG.dirichlet(np.ones(3), (12, 4))
SHAPES = RNG.gamma(1, size=(12, 3))


def build_scaled_dirichlet(rows):
    return ScaledDirichlet(COUNTS[rows], np.log(MEANS[rows, 0]), SHAPES[rows])


def build_mixture(rows):
    log_weights = np.full((len(rows), 4), -np.log(4))
    return DirichletMixture(COUNTS[rows], log_weights, MEANS[rows].mT, 5.0, np.ones((len(rows), 3)))


@pytest.mark.parametrize("build_posterior", [build_scaled_dirichlet, build_mixture])
def test_each_item_of_a_batch_gets_the_draws_that_it_gets_alone(build_posterior):
    draws = use_common_random_numbers(build_posterior(np.arange(12))).draw_samples(np.random.default_rng(1), 20)
    single_draws = [build_posterior([row]).draw_samples(np.random.default_rng(1), 20) for row in range(12)]
    assert draws == pytest.approx(np.concatenate(single_draws, axis=1), abs=1e-6)


def test_later_draws_are_new_and_do_not_depend_on_the_batch():
    class TwoDrawPosterior:
        def __init__(self, rows):
            self.posterior = build_scaled_dirichlet(rows)

        def draw_samples(self, rng, draw_count):
            return [self.posterior.draw_samples(rng, draw_count) for _ in range(2)]

    (first, second), (_, second_of_subset) = (
        use_common_random_numbers(TwoDrawPosterior(rows)).draw_samples(np.random.default_rng(1), 20)
        for rows in (np.arange(12), np.arange(3))
    )
    assert second[:, :3] == pytest.approx(second_of_subset, abs=1e-6)
    assert np.abs(first - second).mean() > 0.05
