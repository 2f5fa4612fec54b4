"""Everything that one training produces: topics, scalers and weights."""

from dataclasses import asdict, dataclass

import numpy as np
import polars as pl

from churnwatch.models.base import Features
from churnwatch.models.sequence.attribution import integrated_gradients
from churnwatch.models.sequence.inputs import AttributeEncoder, DayEncoder, Scaler
from churnwatch.models.sequence.recurrence import Recurrence
from churnwatch.models.sequence.sequences import Sequences
from churnwatch.models.sequence.topics import Topics
from churnwatch.schemas.packing import Saved

_CUSTOMERS_AT_ONCE = 2048
# Back-propagation keeps every step's gates for every point of the path.
_PATHS_AT_ONCE = 512


@dataclass(frozen=True)
class Predictor:
    days: DayEncoder
    attributes: AttributeEncoder
    network: Recurrence

    def states(self, sequences: Sequences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """After a pass over each history: hidden state, cell state and last logged values, by customer."""
        last_logged = self.days.nothing_logged(len(sequences))
        hidden, cell = np.zeros((2, self.network.units, len(sequences)), np.float32)
        for chunk in chunks(len(sequences), _CUSTOMERS_AT_ONCE):
            part = sequences.part(chunk)
            daily = self.days.resume(part, part.gaps(), last_logged[:, chunk])
            hidden[:, chunk], cell[:, chunk] = self.network.run(daily, part.lengths)
        return hidden, cell, last_logged

    def predict(self, sequences: Sequences, attributes: Features) -> np.ndarray:
        fixed = self.attributes.encode(attributes, sequences.silences())
        return self.network.probabilities(self.states(sequences)[0], fixed)

    def baselines(self, sequences: Sequences) -> np.ndarray:
        """The probability at which attributions start: as many days as each customer has, all average."""
        lengths, positions = np.unique(sequences.lengths, return_inverse=True)
        hidden, _ = self.network.run(np.zeros((len(self.days.names()), lengths.sum()), np.float32), lengths)
        fixed = np.zeros((len(self.attributes.names()), len(lengths)), np.float32)
        return self.network.probabilities(hidden, fixed)[positions]

    def attributions(self, sequences: Sequences, attributes: Features, points: int = 32) -> pl.DataFrame:
        """Integrated gradients by `customer` (a position), `variable` and `days_ago` (null for fixed inputs).

        A customer's add up to their probability less their baseline.
        """
        fixed = self.attributes.encode(attributes, sequences.silences())
        parts = []
        for chunk in chunks(len(sequences), max(_PATHS_AT_ONCE // points, 1)):
            customers = np.arange(chunk.start, chunk.stop)
            part = sequences.part(chunk)
            daily = self.days.encode(part)
            by_day, by_fixed = integrated_gradients(self.network, daily, part.lengths, fixed[:, chunk], points)
            parts += [
                _long(by_day, self.days.names(), customer=customers[part.owners], days_ago=part.ages + 1),
                _long(by_fixed, self.attributes.names(), customer=customers),
            ]
        by_input = pl.concat(parts, how="diagonal")
        return by_input.group_by("customer", "variable", "days_ago", maintain_order=True).sum()

    def save(self) -> Saved:
        return asdict(self)

    @classmethod
    def load(cls, saved: Saved) -> "Predictor":
        days, fixed = saved["days"], saved["attributes"]
        return cls(
            DayEncoder(**days | {"topics": Topics(**days["topics"]), "scaler": Scaler(**days["scaler"])}),
            AttributeEncoder(**fixed | {"scaler": Scaler(**fixed["scaler"])}),
            Recurrence(**saved["network"]),
        )


def _long(attributions: np.ndarray, variables: list[str], **keys: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(
        {
            **{name: np.tile(key, len(variables)) for name, key in keys.items()},
            "variable": pl.Series(variables).gather(np.repeat(range(len(variables)), attributions.shape[1])),
            "attribution": attributions.ravel(),
        }
    )


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
