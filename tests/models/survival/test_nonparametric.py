import numpy as np
import pytest
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from numpy.testing import assert_allclose
from sksurv.nonparametric import kaplan_meier_estimator

from churnwatch.models.survival.nonparametric import kaplan_meier, nelson_aalen, simon_makuch, smoothed_hazard
from churnwatch.models.survival.rows import Rows


@pytest.mark.parametrize(
    ("estimate", "oracle"),
    [(kaplan_meier, KaplanMeierFitter()), (nelson_aalen, NelsonAalenFitter(nelson_aalen_smoothing=False))],
)
def test_curves_and_intervals_agree_with_lifelines(fixed, estimate, oracle):
    _, rows = fixed
    ours, theirs = estimate(rows), oracle.fit(rows.stop, rows.event)
    assert_allclose(ours.at(theirs.timeline), theirs.predict(theirs.timeline), atol=1e-9)
    assert_allclose(np.column_stack([ours.lower, ours.upper]), theirs.confidence_interval_.loc[ours.times])


def test_simon_makuch_is_kaplan_meier_with_late_entry_into_each_state(heart):
    covariates, rows = heart
    curves = simon_makuch(rows, covariates[:, 3])
    assert list(curves) == [0, 1]
    for state, curve in curves.items():
        part = rows[covariates[:, 3] == state]
        times, survival = kaplan_meier_estimator(part.event, part.stop, part.start)
        assert_allclose(curve.at(times), survival, atol=1e-9)


def test_without_churn_survival_stays_at_one():
    assert kaplan_meier(Rows.of([3, 4], [0, 0])).at([0, 9]).tolist() == [1, 1]


def test_churn_at_time_zero_counts():
    assert kaplan_meier(Rows.of([0, 4], [1, 1])).at([0, 4]).tolist() == [0.5, 0]


def test_smoothed_hazard_recovers_a_weibull_under_late_entry():
    random = np.random.default_rng(0)
    life, start = 100 * random.weibull(1.5, 40_000), random.uniform(0, 50, 40_000)
    seen = life > start
    curve = smoothed_hazard(Rows.of(np.minimum(life, 200)[seen], life[seen] < 200, start[seen]))
    truth = 0.015 * np.sqrt((curve.times + 200 / 240) / 100)
    assert_allclose(curve.values[15:-10], truth[15:-10], rtol=0.1)
    assert np.mean((curve.lower < truth) & (truth < curve.upper)) > 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "one length"),
        (([1, 2], [1, 2]), "event must be 0"),
        (([1, np.nan], [1, 0]), "row 1 must stop after"),
        (([1, 2], [1, 0], [1, 0]), "row 0 must stop after"),
    ],
)
def test_bad_rows_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Rows.of(*arguments)
