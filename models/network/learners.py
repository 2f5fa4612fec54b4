"""The 24 relational learners: each classifier with each method of inference."""

from itertools import product
from typing import NamedTuple

import numpy as np

from churnwatch.models.network.classifiers import CLASSIFIERS, Classifier, pretrain
from churnwatch.models.network.inference import METHODS, Network, Schedule, infer
from churnwatch.schemas.settings.network import ClassifierName


class Learner(NamedTuple):
    classifier: ClassifierName
    method: str = "alone"

    def pretrain(self, earlier: Network, churned: np.ndarray) -> Classifier:
        """Fit on an earlier network and on what its unknown customers did next."""
        return pretrain(self.classifier, self._as_seen(earlier).links(), churned)

    def score(self, network: Network, fitted: Classifier, schedule: Schedule) -> np.ndarray:
        return infer(METHODS[self.method], self._as_seen(network), fitted, schedule)

    def _as_seen(self, network: Network) -> Network:
        return network.by_sender() if self.classifier == "spa" else network


LEARNERS = tuple(Learner(*parts) for parts in product(CLASSIFIERS, METHODS))
