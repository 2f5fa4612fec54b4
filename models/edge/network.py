"""A trained network as plain arrays. Shards score with it, and so never import torch."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from churnwatch.models.edge.scaling import Scaling
from churnwatch.models.edge.settings import EdgeSettings

BLOCK = 1024  # rows whose activations stay in the processor's cache


@dataclass(frozen=True)
class Network:
    """The first `embedding_depth` layers are g (equation 4); the others are f (equation 2)."""

    scaling: Scaling
    weights: list[np.ndarray]
    biases: list[np.ndarray]
    embedding_depth: int
    dynamics_weight: float

    @classmethod
    def untrained(cls, scaling: Scaling, settings: EdgeSettings) -> "Network":
        rng = np.random.default_rng(settings.seed)
        widths = [len(scaling.names), *settings.embedding_layers, *settings.prediction_layers, 1]
        weights = [
            (rng.standard_normal(shape) / np.sqrt(max(shape[0], 1))).astype(np.float32)
            for shape in pairwise(widths)
        ]
        biases = [np.zeros(width, np.float32) for width in widths[1:]]
        return cls(scaling, weights, biases, len(settings.embedding_layers), settings.dynamics_weights[0])

    def has_layers_of(self, settings: EdgeSettings) -> bool:
        widths, depth = tuple(len(bias) for bias in self.biases), self.embedding_depth
        return (widths[:depth], widths[depth:-1]) == (settings.embedding_layers, settings.prediction_layers)

    def rescaled(self, scaling: Scaling) -> "Network":
        """The same function of the features, behind a newer scaling. New features start with no weight."""
        old = self.scaling
        kept = [name for name in scaling.names if name in old.names]
        to, source = ([names.index(name) for name in kept] for names in (scaling.names, old.names))
        per_unit = self.weights[0][source] * old.gain[source, None]
        weight = np.zeros((len(scaling.names), per_unit.shape[1]), np.float32)
        weight[to] = per_unit / np.where(scaling.gain[to] > 0, scaling.gain[to], np.inf)[:, None]
        bias = self.biases[0] + (scaling.centre[to] - old.centre[source]) @ per_unit
        return replace(
            self, scaling=scaling, weights=[weight, *self.weights[1:]], biases=[bias, *self.biases[1:]]
        )

    def embed(self, features: np.ndarray) -> np.ndarray:
        return np.maximum(self._run(features, self.embedding_depth), 0)

    def predict(self, features: np.ndarray) -> np.ndarray:
        logits = self._run(features, len(self.weights))[:, 0]
        return 0.5 + 0.5 * np.tanh(0.5 * logits.astype(np.float64))

    def _run(self, features: np.ndarray, depth: int) -> np.ndarray:
        """Layer `depth` before its activation."""
        result = np.empty((len(features), len(self.biases[depth - 1])), np.float32)
        inputs = np.zeros((BLOCK, len(self.scaling.names)), np.float32)
        # numpy is several times faster on whole arrays than when it broadcasts along short rows.
        biases = [np.tile(bias, (BLOCK, 1)) for bias in self.biases[:depth]]
        zeros = [np.zeros_like(bias) for bias in biases]
        for start in range(0, len(features), BLOCK):
            rows = features[start : start + BLOCK]
            values = self.scaling.apply(rows, inputs)
            for layer in range(depth):
                values = values @ self.weights[layer]
                values += biases[layer]
                if layer < depth - 1:
                    np.maximum(values, zeros[layer], out=values)
            result[start : start + BLOCK] = values[: len(rows)]
        return result
