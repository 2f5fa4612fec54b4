"""The stream's spells and covariates against those built from the whole history at once."""

import numpy as np
import polars as pl
import pytest

from churnwatch.models.survival.covariates import at_start, from_earlier_spells
from churnwatch.models.survival.spells import inactivity_spells, subscription_spells
from churnwatch.models.survival.tracker import OWN, TENURE
from churnwatch.schemas.times import DAY, iso
from tests.engine import Engine, moment, ts

DAYS = 40


@pytest.mark.parametrize("churn", ["inactivity", "subscription"])
def test_the_stream_agrees_with_the_whole_history(churn):
    random = np.random.default_rng(0)
    times = moment(0) + random.choice(DAYS * 24, 150, replace=False) * DAY // 24
    events = pl.DataFrame(
        {
            "customer": random.integers(25, size=150).astype(str),
            "ts": times,
            "expires_at": times + random.integers(1, 5, 150) * DAY,
            "amount": random.integers(1, 99, 150),
        }
    )
    records = [row | {name: iso(row[name]) for name in ("ts", "expires_at")} for row in events.to_dicts()]
    engine = Engine(models="survival", churn=churn, horizon="4d").add("transactions", records)
    engine.run_to(DAYS // 2).restart().run_to(DAYS)
    spells = (inactivity_spells if churn == "inactivity" else subscription_spells)(
        events, moment(DAYS), 4 * DAY
    )
    latest = from_earlier_spells(at_start(spells, events), events).unique("customer", keep="last")
    assert (latest["earlier_churns"] > 1).any()
    for spell in latest.to_dicts():
        features = engine.features(spell["customer"])
        features = {name: np.nan_to_num(value) for name, value in features.items()}
        expected = {
            TENURE: (moment(DAYS) - spell["start"]) / DAY,
            f"{OWN}earlier_churns": spell["earlier_churns"],
            f"{OWN}earlier_days": spell["earlier_days"],
            f"{OWN}days_away": spell["days_away"],
            f"{OWN}transactions_amount_first": spell["first_amount"],
            f"{OWN}transactions_amount_earlier_daily": spell["earlier_daily_amount"],
        }
        assert {name: features[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_spell_opens_with_the_first_activity_of_any_stream():
    engine = Engine(models="survival", horizon="4d")
    engine.add("plays", [{"customer": "a", "item": "x", "ts": ts(day), "device": "tv"} for day in (0, 10.75)])
    engine.add("app_logs", [{"customer": "a", "ts": ts(10.25)}])
    engine.add("app_logs", [{"customer": "a", "ts": ts(9), "direction": "received"}])
    features = engine.run_to(12).features("a")
    assert (features[TENURE], features[f"{OWN}days_away"]) == (1.75, 6.25)
    assert features[f"{OWN}cat_plays_device_earlier"] == features["cat_plays_device"]
