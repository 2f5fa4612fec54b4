"""One score from the models' scores, learned online from what they said at the time."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from churnwatch.models.linear import logit, sigmoid
from churnwatch.models.registry import BASELINE
from churnwatch.schemas.packing import Saved

_BATCH = 200
_RATE = 0.05  # for the weights of the other models
_CALIBRATION_SCALE = 0.15  # shrinks the inputs for slope and level, which should move far more slowly


@dataclass(frozen=True)
class Blend:
    """A weighted sum of log-odds. A model that did not run hands its weight to the baseline."""

    weights: dict[str, float] = field(default_factory=lambda: {BASELINE: 1.0})
    intercept: float = 0.0

    def combine(self, scores: dict[str, np.ndarray]) -> np.ndarray:
        total = np.full(len(scores[BASELINE]), self.intercept)
        for name, weight in self.weights.items():
            total += weight * logit(scores.get(name, scores[BASELINE]))
        return sigmoid(total)


class Fusion:
    """Stacking and calibration in one River logistic regression.

    Its inputs are the baseline's log-odds and each other model's departure from them, which are far less
    correlated than the scores themselves. It starts as the baseline alone.
    """

    def __init__(self, saved: Saved | None = None) -> None:
        start = {"slope": 1 / _CALIBRATION_SCALE, "level": 0.0}
        self.weights: dict[str, float] = saved["weights"] if saved else start

    def learn(self, matured: pl.DataFrame) -> None:
        """Take one pass over newly labelled examples."""
        from river import linear_model, optim

        baseline = logit(matured[f"score_{BASELINE}"].to_numpy())
        inputs = {"slope": baseline * _CALIBRATION_SCALE, "level": np.full(len(baseline), _CALIBRATION_SCALE)}
        for column in sorted(matured.select(pl.selectors.starts_with("score_")).columns):
            if column != f"score_{BASELINE}" and matured[column].null_count() < matured.height:
                departure = np.nan_to_num(logit(matured[column].to_numpy()) - baseline)
                inputs[column.removeprefix("score_")] = np.clip(departure, -3, 3)
        learner = linear_model.LogisticRegression(optim.SGD(_RATE * 4), intercept_lr=0.0)
        for name, weight in self.weights.items():
            learner._weights[name] = weight  # River has no public way to resume from saved weights
        frame, label = pl.DataFrame(inputs), matured["label"].cast(pl.Boolean)
        for start in range(0, matured.height, _BATCH):
            size = min(_BATCH, matured.height - start)
            learner.learn_many(frame[start : start + size], label[start : start + size], size / _BATCH)
        self.weights = {str(name): float(weight) for name, weight in sorted(learner.weights.items())}

    def blend(self) -> Blend:
        others = {name: max(w, 0.0) for name, w in self.weights.items() if name not in ("slope", "level")}
        baseline = self.weights["slope"] * _CALIBRATION_SCALE - sum(others.values())
        return Blend({BASELINE: baseline} | others, self.weights["level"] * _CALIBRATION_SCALE)

    def save(self) -> Saved:
        return {"weights": self.weights}
