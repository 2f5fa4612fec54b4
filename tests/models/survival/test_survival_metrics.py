import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from numpy.testing import assert_allclose
from sksurv import metrics as oracle
from sksurv.util import Surv

from churnwatch.models.survival import metrics
from churnwatch.models.survival.cox import fit_cox
from churnwatch.models.survival.rows import Rows


def test_agree_with_scikit_survival_and_lifelines(fixed):
    covariates, everyone = fixed
    # Rossi censors everyone at its last week, where no weight is defined.
    everyone = Rows.of(everyone.stop + (~everyone.event & (everyone.stop == 52)), everyone.event)
    held_out = (np.arange(len(everyone)) % 3 == 0) & (everyone.stop < 2500)
    train, test = everyone[~held_out], everyone[held_out]
    their_train, their_test = (Surv.from_arrays(rows.event, rows.stop) for rows in (train, test))
    cox = fit_cox(covariates[~held_out], train)
    times = np.quantile(test.event_times(), [0.1, 0.3, 0.6, 0.9])
    risk = cox.risk(covariates[held_out]).round(1)  # with ties
    survival = np.exp(-cox.cumulative_hazard(covariates[held_out], times))
    pairs = [
        (metrics.harrell_c(test, risk), oracle.concordance_index_censored(test.event, test.stop, risk)[0]),
        (metrics.harrell_c(test, risk), concordance_index(test.stop, -risk, test.event)),
        (
            metrics.uno_c(test, risk, times[-1], train),
            oracle.concordance_index_ipcw(their_train, their_test, risk, times[-1])[0],
        ),
        (
            metrics.dynamic_auc(test, risk, times, train),
            oracle.cumulative_dynamic_auc(their_train, their_test, risk, times)[0],
        ),
        (
            metrics.brier(test, survival, times, train),
            oracle.brier_score(their_train, their_test, survival, times)[1],
        ),
        (
            metrics.integrated_brier(test, survival, times, train),
            oracle.integrated_brier_score(their_train, their_test, survival, times),
        ),
    ]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, atol=1e-9, rtol=0)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4), st.booleans(), st.integers(0, 3)), min_size=1)
)
def test_concordance_with_late_entry_matches_a_count_of_pairs(records):
    start, length, event, risk = np.array(records).T
    stop = start + length
    scores = [
        (np.sign(risk[i] - risk[j]) + 1) / 2
        for i in np.flatnonzero(event)
        for j in range(len(records))
        if start[j] < stop[i] < stop[j] or (stop[i] == stop[j] and not event[j])
    ]
    assert_allclose(
        metrics.harrell_c(Rows.of(stop, event, start), risk), np.mean(scores) if scores else np.nan
    )


def test_true_probabilities_are_calibrated_despite_censoring():
    random = np.random.default_rng(0)
    rate = random.uniform(0.002, 0.05, 30_000)
    life, watched = random.exponential(1 / rate), random.uniform(0, 90, len(rate))
    rows = Rows.of(np.minimum(life, watched), life <= watched)
    size, predicted, observed = metrics.calibration(rows, np.exp(-30 * rate), 30).T
    assert size.tolist() == [3000] * 10
    assert_allclose(predicted, observed, atol=0.03)


def test_permutation_importance_finds_the_column_that_matters():
    random = np.random.default_rng(0)
    covariates = random.normal(size=(500, 3))
    rows = Rows.of(random.exponential(np.exp(-2 * covariates[:, 0])), np.ones(500))
    risk = fit_cox(covariates, rows).risk
    importance = metrics.permutation_importance(risk, covariates, rows, {"signal": [0], "noise": [1, 2]})
    assert importance["signal"] > 0.25
    assert importance["noise"] == pytest.approx(0, abs=0.01)
