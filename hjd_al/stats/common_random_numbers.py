"""Common random numbers, which make an item's Monte Carlo estimate independent of the other items in its batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from hjd_al.stats.posterior import Posterior
from hjd_al.util.arrays import Floats


@dataclass
class _CommonRandomNumbers:
    """The two methods of `np.random.Generator` that posteriors call. The items are on the second last axis."""

    rng: np.random.Generator

    def random(self, size: Sequence[int]) -> Floats:
        return self.rng.random((*size[:-2], 1, size[-1])).repeat(size[-2], axis=-2)

    def standard_gamma(self, shapes: Floats, size: Sequence[int] | None = None) -> Floats:
        """Restart the stream for each item, because rejection sampling consumes a variable amount of it."""
        bit_generator = self.rng.bit_generator
        initial_state = bit_generator.state
        item_draws = []
        for item_shapes in np.moveaxis(np.broadcast_to(shapes, size or shapes.shape), -2, 0):
            bit_generator.state = initial_state
            item_draws.append(self.rng.standard_gamma(item_shapes))
        bit_generator.state = initial_state
        self.rng = np.random.Generator(cast("np.random.PCG64", bit_generator).jumped())
        return np.stack(item_draws, axis=-2)


@dataclass(frozen=True)
class _BatchInvariantPosterior:
    posterior: Posterior

    def __getattr__(self, name: str) -> Any:
        return getattr(self.posterior, name)

    def draw_samples(self, rng: np.random.Generator, draw_count: int) -> Floats:
        return self.posterior.draw_samples(cast("np.random.Generator", _CommonRandomNumbers(rng)), draw_count)


def use_common_random_numbers(posterior: Posterior) -> Posterior:
    """Return `posterior`, with draws in which each item gets the random numbers that it would get alone."""
    return cast("Posterior", _BatchInvariantPosterior(posterior))
