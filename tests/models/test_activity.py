from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from churnwatch.models.activity.model import ActivityModel
from churnwatch.models.anchor import anchor
from churnwatch.models.base import Batch
from churnwatch.models.bundle import Panel
from churnwatch.models.examples import Examples
from churnwatch.models.fusion import Blend
from churnwatch.models.linear import logit, sigmoid
from churnwatch.schemas.config import Config
from churnwatch.schemas.times import DAY
from tests.engine import START, Engine, ts

DAYS, CUSTOMERS = 140, 200


def visitors(holiday=range(0)):
    """Active days are Poisson at each example's own rate. `tenure` is only the date."""
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(DAYS), CUSTOMERS)
    rate = random.lognormal(0.5, 0.7, len(day))
    active_days = random.poisson(rate * np.where(np.isin(day, holiday), 0.3, 1))
    keys = random.integers(2**63, size=len(day)).astype(np.uint64)
    frame = pl.DataFrame(
        {
            "as_of": START + day * DAY,
            "subject": keys,
            "key": keys,
            "label": (active_days == 0).astype(np.int8),
            "active_days": active_days.astype(np.float32),
            "f:rate": rate.astype(np.float32),
            "f:tenure": day.astype(np.float32),
        }
    )
    return Examples(frame, "customer", START + DAYS * DAY, Config())


def test_near_misses_leave_the_probabilities_calibrated():
    examples = visitors()
    predicted = ActivityModel.fit(examples, None).predict(examples.batch)
    assert np.abs(predicted - np.exp(-examples.batch.features["rate"])).mean() < 0.02
    assert predicted.mean() == pytest.approx(examples.label.mean(), abs=0.01)


def test_a_holiday_is_not_learned_as_a_risky_tenure():
    model = ActivityModel.fit(visitors(holiday=range(65, 79)), None)
    batch = Batch({"rate": np.float32([2, 2]), "tenure": np.float32([40, 72])}, 2)
    assert abs(np.diff(logit(model.predict(batch)))[0]) < 0.25  # the holiday itself is worth 2


def test_the_contributions_add_up_to_the_score():
    examples = visitors()
    model, batch = ActivityModel.fit(examples, None), examples.batch.take(np.arange(0, len(examples), 97))
    assert np.ptp(logit(model.predict(batch)) - model.contributions(batch).sum(axis=1)) < 1e-4


def test_only_a_young_stream_is_anchored_to_its_latest_churn_rate():
    def published(days):
        examples = visitors().where(pl.col("as_of") < START + days * DAY)
        examples = replace(examples, frame=examples.frame.with_columns(baseline=0.05))
        return sigmoid(logit(np.array([0.05])) + anchor(examples, Blend()))[0]

    assert published(2) == pytest.approx(visitors().label.mean(), abs=0.05)
    assert published(DAYS) == pytest.approx(0.05, abs=0.002)


def test_the_baseline_keeps_the_weight_of_models_that_contain_it_or_rest():
    blend = Blend({"activity": -0.3, "sequence": 1.0, "edge": 0.2, "survival": 0.1})
    panel = Panel(dict.fromkeys(["activity", "sequence", "survival"]), blend)
    assert panel.weights == pytest.approx({"activity": 0.9, "sequence": 1.0, "survival": 0.1})


def test_long_silences_in_the_past_show_in_the_features():
    visits = {"steady": range(0, 61, 2), "fitful": (0, 0.001, 0.1, 20, 40, 60), "gone": range(48)}
    logs = [{"customer": name, "ts": ts(day + 0.5)} for name, days in visits.items() for day in days]
    scorer = Engine(models="activity").add("app_logs", logs).run_to(61).replay.shards[0].scorer
    features = scorer.describe("customer", np.arange(3)).features
    steady, fitful, gone = (
        {name: column[scorer.memory.customers.ids.index_of(customer)] for name, column in features.items()}
        for customer in visits
    )
    assert (steady["sessions"], fitful["events"], fitful["sessions"]) == (31, 6, 5)
    assert (steady["gap_mean"], steady["gap_std"]) == (2, 0)
    assert steady["lapse_share"] < 0.1 < 0.3 < fitful["lapse_share"]
    assert sigmoid(steady["odds_gone"]) < 0.1 < 0.9 < sigmoid(gone["odds_gone"])
