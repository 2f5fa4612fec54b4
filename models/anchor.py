"""The level of a young stream's scores.

Its labelled examples come from when everyone had less history than now, so models take today's customers
for unusually loyal ones. Until that wears off, the mean score is pulled to the latest known churn rate.
"""

import numpy as np

from churnwatch.models.examples import Examples
from churnwatch.models.fusion import Blend
from churnwatch.models.linear import logit, sigmoid
from churnwatch.models.registry import BASELINE

_FADING_HORIZONS = 2
_LATEST = 0.25  # of a horizon
_SHIFTS = np.linspace(-4, 4, 33)


def anchor(examples: Examples, blend: Blend) -> float:
    """What to add to the published log-odds."""
    if examples.by_subscription:  # its first labels are mostly cancellations, so they give no fair rate
        return 0.0
    horizon, labelled = examples.config.horizon, examples.labelled
    now, then = (own.frame["as_of"].to_numpy() for own in (examples, labelled))
    rate = labelled.label[then >= then[-1] - _LATEST * horizon].mean()
    baseline = examples.frame["baseline"].to_numpy()[now >= now[-1] - _LATEST * horizon / 2]
    means = sigmoid(logit(blend.combine({BASELINE: baseline})) + _SHIFTS[:, None]).mean(axis=1)
    pull = np.exp(-(then[-1] - then[0]) / (_FADING_HORIZONS * horizon))
    return float(pull * np.interp(rate, means, _SHIFTS))
