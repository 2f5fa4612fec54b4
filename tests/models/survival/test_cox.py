import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter, CoxTimeVaryingFitter
from numpy.testing import assert_allclose
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from churnwatch.models.survival.cox import fit_cox
from churnwatch.models.survival.rows import Rows

EXACT = {"precision": 1e-11, "r_precision": 1e-15}


def table(covariates, rows, **more):
    return pd.DataFrame(covariates).add_prefix("x").assign(stop=rows.stop, event=rows.event, **more)


def test_tied_times_follow_efron():
    rows = Rows.of([1, 2, 2, 3, 4, 4, 5, 6], [1, 1, 1, 0, 1, 1, 0, 1])
    covariates = np.array([[2, 1, 3, 0, 2, 0, 1, 0.5]]).T
    assert fit_cox(covariates, rows).coefficients == pytest.approx([0.72767], abs=1e-5)


@pytest.mark.parametrize("penalty", [0, 0.1])
def test_agrees_with_lifelines(fixed, penalty):
    covariates, rows = fixed
    frame = table(covariates, rows)
    theirs = CoxPHFitter(penalizer=penalty).fit(frame, "stop", "event", fit_options=EXACT)
    ours = fit_cox(covariates, rows, penalty * len(rows))
    assert_allclose(ours.coefficients, theirs.params_, atol=1e-6)
    assert_allclose(np.log(ours.hazard_ratios()[:, 1:]), theirs.confidence_intervals_, atol=1e-6)
    wald = ours.wald_importance({"first": [0]})["first"]
    assert wald == pytest.approx(theirs.summary.z.iloc[0] ** 2 - 1, abs=1e-5)
    times = rows.event_times()
    assert_allclose(
        ours.cumulative_hazard(covariates[:5], times),
        theirs.predict_cumulative_hazard(frame[:5], times).T,
        atol=1e-6,
    )


def test_agrees_with_scikit_survival(fixed):
    covariates, rows = fixed
    theirs = CoxPHSurvivalAnalysis(ties="efron").fit(covariates, Surv.from_arrays(rows.event, rows.stop))
    assert_allclose(fit_cox(covariates, rows).coefficients, theirs.coef_, atol=1e-6)


def test_strata_agree_with_lifelines(rossi):
    covariates, rows = rossi
    strata, rest = covariates[:, 3], np.delete(covariates, 3, axis=1)
    frame = table(rest, rows, group=strata)
    theirs = CoxPHFitter().fit(frame, "stop", "event", strata="group", fit_options=EXACT)
    ours = fit_cox(rest, rows, strata=strata)
    assert_allclose(ours.coefficients, theirs.params_, atol=1e-6)
    assert ours.log_likelihood == pytest.approx(theirs.log_likelihood_)
    times = rows[strata == strata[0]].event_times()
    assert_allclose(
        ours.cumulative_hazard(rest[:1], times, strata[0]),
        theirs.predict_cumulative_hazard(frame[:1], times).T,
        atol=1e-6,
    )


def test_time_dependent_covariates_agree_with_lifelines(heart):
    covariates, rows = heart
    theirs = CoxTimeVaryingFitter().fit(table(covariates, rows, start=rows.start), "event", "start", "stop")
    ours = fit_cox(covariates, rows)
    assert_allclose(ours.coefficients, theirs.params_, atol=1e-6)
    assert_allclose(np.sqrt(np.diag(ours.covariance)), theirs.standard_errors_, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32))
def test_cutting_a_spell_in_two_changes_nothing(rossi, seed):
    covariates, rows = rossi
    cut = rows.stop * np.random.default_rng(seed).uniform(0.01, 0.99, len(rows))
    pieces = Rows.of(np.append(cut, rows.stop), np.append(cut < 0, rows.event), np.append(0 * cut, cut))
    whole = fit_cox(covariates, rows).coefficients
    assert_allclose(fit_cox(np.vstack([covariates, covariates]), pieces).coefficients, whole, atol=1e-7)


def test_constant_column_and_stratum_without_churn_are_harmless(rossi):
    covariates, rows = rossi
    strata = ~rows.event & (np.arange(len(rows)) < 50)
    ours = fit_cox(np.column_stack([covariates, np.full(len(rows), 0.1)]), rows, strata=strata)
    assert_allclose(
        ours.coefficients, [*fit_cox(covariates[~strata], rows[~strata]).coefficients, 0], atol=1e-7
    )
    assert not ours.cumulative_hazard(np.ones((1, 8)), [50], True).any()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda covariates, rows: 2 * covariates[:, 1], r"columns \[1, 7\] are collinear"),
        (lambda covariates, rows: np.where(rows.event, np.nan, 1), "column 7 has missing"),
        (lambda covariates, rows: rows.event, "column 7 grows without bound"),
    ],
)
def test_errors_name_the_column(rossi, column, message):
    covariates, rows = rossi
    with pytest.raises(ValueError, match=message):
        fit_cox(np.column_stack([covariates, column(covariates, rows)]), rows)


def test_a_penalty_tames_a_separating_column(rossi):
    _, rows = rossi
    assert 1 < fit_cox(rows.event[:, None].astype(float), rows, penalty=1).coefficients[0] < 20
