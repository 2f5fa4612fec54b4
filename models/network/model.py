"""The live model: one relational classifier over the links that the shards sum at each close."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from churnwatch.models.base import Batch, Model
from churnwatch.models.examples import Examples
from churnwatch.models.linear import Logistic, logit, sigmoid
from churnwatch.models.network.classifiers import Classifier, pretrain
from churnwatch.models.network.tracker import LINK_FEATURES, NetworkTracker
from churnwatch.schemas.outputs import Reason
from churnwatch.schemas.packing import Saved

_MIN_PER_CLASS = 15
_MIN_EFFECT = 0.02  # log-odds


@dataclass(frozen=True)
class NetworkModel(Model):
    name = "network"
    needs = ("calls",)
    tracker = NetworkTracker

    classifier: Classifier
    calibration: Logistic | None  # a vote or a likeness is not yet a probability; NLB's answer is

    @classmethod
    def fit(cls, examples: Examples, previous: Self | None) -> Self | None:
        examples, name = _with_links(examples), examples.config.network.classifier
        if not examples.has_both_classes(_MIN_PER_CLASS):
            return None
        links = _links(examples.batch)
        classifier = pretrain(name, links, examples.label)
        if name == "nlb":
            return cls(classifier, None)
        return cls(classifier, Logistic.fit(classifier.predict(links)[:, None], examples.label, 1.0))

    def predict(self, batch: Batch) -> np.ndarray:
        return self._probability(_links(batch))

    def reasons(self, batch: Batch) -> list[list[tuple[float, Reason]]]:
        """The effect is what the score would lose if every contact were sure to stay."""
        links = _links(batch)
        loyal = np.zeros_like(links)
        loyal[:, 1::2] = links[:, ::2] + links[:, 1::2]
        effects = logit(self._probability(links)) - logit(self._probability(loyal))
        facts = batch.matrix(["contacts_churned", "degree", "contacts_risk"]).tolist()
        return [
            [(effect, _reason(*fact))] if effect > _MIN_EFFECT else []
            for effect, fact in zip(effects.tolist(), facts, strict=True)
        ]

    def describe(self, examples: Examples) -> dict[str, Any]:
        from churnwatch.models.network.summary import summarise

        return summarise(_with_links(examples))

    def save(self) -> Saved:
        calibration = self.calibration.save() if self.calibration else None
        return {"classifier": self.classifier._asdict(), "calibration": calibration}

    @classmethod
    def load(cls, saved: Saved) -> Self:
        calibration = Logistic(**saved["calibration"]) if saved["calibration"] else None
        return cls(Classifier(**saved["classifier"]), calibration)

    def _probability(self, links: np.ndarray) -> np.ndarray:
        scores = self.classifier.predict(links)
        return sigmoid(self.calibration.log_odds(scores[:, None])) if self.calibration else scores


def _links(batch: Batch) -> np.ndarray:
    return np.nan_to_num(np.ascontiguousarray(batch.matrix(LINK_FEATURES)))


def _with_links(examples: Examples) -> Examples:
    """The labelled examples, less those from before the first call."""
    labelled = examples.labelled
    return labelled.where(~np.isnan(labelled.batch.matrix(LINK_FEATURES[:1])[:, 0]))


def _reason(churned: float, degree: float, risk: float) -> Reason:
    if churned:
        return Reason("contacts", churned, f"{churned:.0f} of {degree:.0f} contact{'s' * (degree > 1)} left")
    return Reason("contacts", round(risk, 2), f"contacts have a churn risk of {risk:.0%}")
