"""Seeded bootstrap intervals over counts of alike observations, so that the work does not grow with the log."""

import math
import random
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

RESAMPLES = 400

K = TypeVar("K", bound=Hashable)


def interval(counts: Mapping[K, int], statistic: Callable[[Mapping[K, int]], float]) -> tuple[float, float, float]:
    """The statistic and its 95% interval, by the Poisson bootstrap: each observation is drawn once on average."""
    chance, kinds = random.Random(0), sorted(counts, key=repr)
    drawn = ({kind: _poisson(chance, counts[kind]) for kind in kinds} for _ in range(RESAMPLES))
    values = sorted(statistic(one) for one in drawn if any(one.values()))
    return statistic(counts), values[int(0.025 * len(values))], values[math.ceil(0.975 * len(values)) - 1]


def _poisson(chance: random.Random, mean: int) -> int:
    if mean > 50:
        return max(round(chance.gauss(mean, math.sqrt(mean))), 0)
    count, elapsed = 0, chance.expovariate(1)
    while elapsed < mean:
        count, elapsed = count + 1, elapsed + chance.expovariate(1)
    return count
