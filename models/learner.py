"""When and how the models of one level are refitted."""

from dataclasses import replace

import numpy as np
import polars as pl

from churnwatch.models.base import Level
from churnwatch.models.bundle import Panel
from churnwatch.models.examples import Examples
from churnwatch.models.fusion import Fusion
from churnwatch.models.metrics import auc
from churnwatch.models.registry import BASELINE, chosen_models
from churnwatch.models.sample import Outages, Sample
from churnwatch.schemas.config import Config
from churnwatch.schemas.packing import Saved

_REFIT_SHARE = 0.3  # of the sample that must be new since the last fit
_RECENT = 5_000  # labelled examples by which the live score is judged
_MIN_JUDGED_PER_CLASS = 30


class Learner:
    def __init__(self, level: Level, config: Config) -> None:
        self.level, self.config = level, config
        self.sample = Sample(level, config)
        self.fusion = Fusion()
        self.panel = Panel()
        self.unlearned = 0  # labels since the last fit
        self.recent = pl.DataFrame(schema={"label": pl.Int8, "probability": pl.Float32})

    def update(self, as_of: int, streams: frozenset[str], outages: Outages) -> Examples | None:
        """Learn from what has matured. Returns the examples if the models were refitted on them."""
        matured = self.sample.settle(outages)
        if not matured.height:
            return None
        self.unlearned += matured.height
        self._judge(matured.filter("modelled"))
        if self.panel.models and self.unlearned < _REFIT_SHARE * self.sample.labelled.height:
            return None
        return self._refit(self.sample.examples(as_of), streams)

    def _judge(self, scored: pl.DataFrame) -> None:
        if scored.height:
            self.fusion.learn(scored)
            self.recent = pl.concat([self.recent, scored.select(self.recent.columns)]).tail(_RECENT).rechunk()
            self.panel = replace(self.panel, blend=self.fusion.blend(), beats_chance=self._beats_chance())

    def _beats_chance(self) -> bool:
        label = self.recent["label"].to_numpy().astype(np.float64)
        too_few = min(label.sum(), len(label) - label.sum()) < _MIN_JUDGED_PER_CLASS
        return bool(too_few or auc(label, self.recent["probability"].to_numpy()) > 0.52)

    def _refit(self, examples: Examples, streams: frozenset[str]) -> Examples | None:
        first, *others = chosen_models(self.config)
        baseline = first.fit(examples, self.panel.models.get(BASELINE))
        if baseline is None:
            return None
        examples = replace(
            examples, frame=examples.frame.with_columns(baseline=baseline.predict(examples.batch))
        )
        models = {BASELINE: baseline}
        for kind in others:
            runs = self.level in kind.levels and streams.issuperset(kind.needs)
            if runs and (model := kind.fit(examples, self.panel.models.get(kind.name))):
                models[kind.name] = model
        base_rate = float(examples.labelled.label[-4 * _RECENT :].mean())
        self.panel, self.unlearned = replace(self.panel, models=models, base_rate=base_rate), 0
        return examples

    def save(self) -> Saved:
        parts = {name: getattr(self, name).save() for name in ("sample", "fusion", "panel")}
        return parts | {"unlearned": self.unlearned, "recent": self.recent}

    def load(self, saved: Saved) -> None:
        self.sample.load(saved["sample"])
        self.fusion, self.panel = Fusion(saved["fusion"]), Panel.load(saved["panel"])
        self.unlearned, self.recent = saved["unlearned"], saved["recent"]
