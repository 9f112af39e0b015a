import numpy as np

from hjd_al.stats.metrics import build_proportion_interval, compute_js_distance


def test_js_distance_of_nearly_equal_rows_is_not_nan():
    reference = np.random.default_rng(0).dirichlet(np.ones(3), 100)
    distances = compute_js_distance(reference, np.nextafter(reference, [0, 1, 0]))
    assert ((distances >= 0) & (distances < 1e-7)).all()


def test_proportion_interval_is_finite_for_smallest_margin():
    estimate = build_proportion_interval(0.81, 1.1e-9, 30)
    assert 0.8099 < estimate.low < 0.81 < estimate.high < 0.8101
