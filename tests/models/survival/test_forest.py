import numpy as np
import pytest
from lifelines.statistics import logrank_test
from numpy.testing import assert_allclose, assert_array_equal
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv

from churnwatch.models.survival.forest import fit_forest
from churnwatch.models.survival.metrics import harrell_c
from churnwatch.models.survival.nonparametric import kaplan_meier
from churnwatch.models.survival.rows import Rows


def test_concordance_is_within_a_hundredth_of_scikit_survival(fixed):
    covariates, rows = fixed
    ours, theirs = [], []
    for fold in range(4):
        test = np.arange(len(rows)) % 4 == fold
        forest = fit_forest(covariates[~test], rows[~test], trees=300, min_leaf=15)
        oracle = RandomSurvivalForest(150, min_samples_leaf=15, low_memory=True, random_state=0)
        oracle.fit(covariates[~test], Surv.from_arrays(rows.event[~test], rows.stop[~test]))
        ours.append(harrell_c(rows[test], forest.risk(covariates[test])))
        theirs.append(harrell_c(rows[test], oracle.predict(covariates[test])))
    assert np.mean(ours) == pytest.approx(np.mean(theirs), abs=0.01)


def test_a_stump_takes_the_split_with_the_best_log_rank_test(gbsg2):
    covariates, rows = gbsg2
    nodes = covariates[:, [4]]
    stump = fit_forest(nodes, rows, np.zeros(len(rows)), trees=1, max_depth=1, times=1000)

    def statistic(threshold):
        left = nodes[:, 0] <= threshold
        return logrank_test(
            rows.stop[left], rows.stop[~left], rows.event[left], rows.event[~left]
        ).test_statistic

    assert statistic(stump.threshold[0]) == max(map(statistic, range(1, 12)))


def test_without_splits_it_is_kaplan_meier_with_late_entry(heart):
    covariates, rows = heart
    forest = fit_forest(covariates, rows, np.zeros(len(rows)), trees=2, max_depth=0)
    survival = np.exp(-forest.cumulative_hazard(covariates[:1], rows.event_times()))
    assert_allclose(survival[0], kaplan_meier(rows).values, atol=1e-5)


@pytest.mark.parametrize("times", [20, 128])
def test_recovers_the_hazard_of_a_state_that_changes(times):
    random = np.random.default_rng(0)
    switch, calm, upset = (
        random.uniform(1, 40, 8000),
        random.exponential(100, 8000),
        random.exponential(20, 8000),
    )
    both = calm > switch
    stop = np.append(np.minimum(calm, switch), (switch + upset)[both])
    rows = Rows.of(
        np.minimum(stop, 50), np.append(~both, both[both]) & (stop < 50), np.append(0 * calm, switch[both])
    )
    state = np.repeat([np.nan, 1], [8000, both.sum()])  # a missing value is a level of its own
    covariates = np.column_stack([state, random.normal(size=len(rows))])
    subjects = np.append(np.arange(8000), np.flatnonzero(both))
    forest = fit_forest(covariates, rows, subjects, trees=20, min_leaf=500, times=times)
    times = forest.times[np.searchsorted(forest.times, [10, 30])]
    hazard = forest.cumulative_hazard(np.array([[np.nan, 0], [1, 0]]), times)
    assert_allclose(np.diff(hazard)[:, 0] / np.ptp(times), [0.01, 0.05], rtol=0.2)


def test_a_seed_repeats_and_batches_do_not_matter(gbsg2):
    covariates, rows = gbsg2
    one, two = (fit_forest(covariates, rows, trees=5) for _ in range(2))
    assert_array_equal(one.hazards(covariates)[300:303], two.hazards(covariates[300:303]))
    with pytest.raises(ValueError, match="reads column 8"):
        one.hazards(covariates[:, :3])
