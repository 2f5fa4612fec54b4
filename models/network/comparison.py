"""The paper's experiment: score every learner on every view of the call graph, at several cutoffs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

from churnwatch.models.network.classifiers import CLASSIFIERS
from churnwatch.models.network.graph import TERMS, WEIGHTINGS, CallGraph, Decay, Standing, View
from churnwatch.models.network.inference import METHODS, Network, Schedule
from churnwatch.models.network.learners import Learner
from churnwatch.models.profit import expected_maximum_profit, h_measure, lift

MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "lift_0.5%": partial(lift, share=0.005),
    "lift_1%": partial(lift, share=0.01),
    "lift_10%": partial(lift, share=0.1),
    "auc": roc_auc_score,
    "h_measure": h_measure,
    "profit": lambda churned, scores: expected_maximum_profit(churned, scores).per_customer,
}


@dataclass(frozen=True)
class Period:
    """The graphs at a cutoff, and who among the customers then active fell silent afterwards."""

    networks: dict[View, Network]
    churned: np.ndarray


class History:
    """Past calls and activity under inactivity churn.

    `calls` has caller, callee, ts_s and duration_s. `activity` has customer and ts_s, calls made included.
    """

    def __init__(self, calls: pl.DataFrame, activity: pl.DataFrame, horizon_s: float) -> None:
        customers = pl.Enum(activity["customer"].unique().sort())
        self._count = len(customers.categories)
        self._horizon_s = horizon_s
        self._activity = activity.with_columns(pl.col("customer").cast(customers).to_physical())
        self._calls = (
            calls.with_columns(pl.col("caller", "callee").cast(customers, strict=False).to_physical())
            .filter(pl.col("caller") != pl.col("callee"))  # Also drops the numbers that are not customers.
            .sort("ts_s", "caller", "callee", "duration_s")
        )
        # Without durations that weighting repeats the count, and would be counted twice by the tests.
        timed = calls["duration_s"].is_not_null().any()
        self.views = [View(*view) for view in product(WEIGHTINGS, TERMS) if timed or view[0] != "duration"]

    def period(self, cutoff_s: float) -> Period:
        live = self._active(cutoff_s - self._horizon_s, cutoff_s)
        known = self._active(-np.inf, cutoff_s)
        standing = Standing(cutoff_s, known & ~live, np.where(known, ~live, np.nan).astype(np.float32))
        graph = self._graph(cutoff_s)
        unknown = np.flatnonzero(live)
        states = standing.states.astype(np.float64)
        return Period(
            {view: Network(graph.matrix(view, standing), states, unknown) for view in self.views},
            churned=~self._active(cutoff_s, cutoff_s + self._horizon_s)[unknown],
        )

    def evaluate(self, cutoffs_s: Sequence[float], schedule: Schedule) -> pl.DataFrame:
        """Each learner's measures on each view, averaged over the cutoffs that have both outcomes."""
        rows = [row for cutoff_s in cutoffs_s for row in self._measure(cutoff_s, schedule)]
        if not rows:
            raise ValueError(
                "No cutoff is followed by both churners and stayers: try other cutoffs or horizon"
            )
        return pl.DataFrame(rows).group_by(pl.exclude(*MEASURES), maintain_order=True).mean()

    def _measure(self, cutoff_s: float, schedule: Schedule) -> Iterator[dict[str, str | float]]:
        now = self.period(cutoff_s)
        if now.churned.all() or not now.churned.any():
            return
        # The latest period whose outcomes are known at the cutoff.
        earlier = self.period(cutoff_s - self._horizon_s)
        for view, name in product(self.views, CLASSIFIERS):
            fitted = Learner(name).pretrain(earlier.networks[view], earlier.churned)
            for learner in (Learner(name, method) for method in METHODS):
                scores = learner.score(now.networks[view], fitted, schedule)
                measures = {measure: float(judge(now.churned, scores)) for measure, judge in MEASURES.items()}
                yield {**vars(view), **learner._asdict(), **measures}

    def _active(self, start_s: float, end_s: float) -> np.ndarray:
        during = self._activity.filter(pl.col("ts_s").is_between(start_s, end_s, closed="left"))
        return np.bincount(during["customer"].to_numpy(), minlength=self._count) > 0

    def _graph(self, cutoff_s: float) -> CallGraph:
        calls = self._calls.filter(pl.col("ts_s") < cutoff_s)
        caller, callee, ts_s = (calls[name].to_numpy() for name in ("caller", "callee", "ts_s"))
        duration_s = calls["duration_s"].cast(pl.Float64).to_numpy()
        graph = CallGraph(Decay(churn_delay_s=self._horizon_s))
        graph.add(caller, callee, ts_s, duration_s, made=np.ones(len(calls), bool))
        graph.add(callee, caller, ts_s, duration_s, made=np.zeros(len(calls), bool))
        return graph
