import numpy as np
import pytest

from churnwatch.models.network.ranking import compare_groups, rank, rank_plot

NAMES = ["a", "b", "c", "d"]
ORDERED = np.tile([0.6, 0.9, 0.7, 0.8], (14, 1))


def test_a_steady_order_is_significant():
    ranking = rank(ORDERED, NAMES)
    assert list(ranking.mean_ranks.items()) == [("b", 1), ("d", 2), ("c", 3), ("a", 4)]
    # 2.569 is the tabulated Nemenyi value for four methods at 5%.
    assert ranking.critical_difference == pytest.approx(2.569 * np.sqrt(4 * 5 / (6 * 14)), abs=1e-3)
    assert ranking.friedman_p < 1e-8
    assert ranking.worse_than_best() == ["c", "a"]


def test_methods_that_differ_by_rounding_are_tied():
    results = 0.5 + ORDERED * 1e-13
    assert rank(results, NAMES).friedman_p == 1
    assert compare_groups(results, np.array([True, False, False, False])) == (2.5, 2.5, 1)


def test_groups_are_compared_within_each_network():
    results = ORDERED + np.arange(14)[:, None]
    first, second, p_value = compare_groups(results, np.array([False, True, False, False]))
    assert (first, second) == (1, 3)
    assert p_value < 1e-6


def test_one_network_cannot_be_ranked():
    with pytest.raises(ValueError, match="2 networks"):
        rank(ORDERED[:1], NAMES)


def test_the_plot_starts_each_bar_at_the_mean_rank():
    (axes,) = rank_plot({"auc": rank(ORDERED, NAMES)}).axes
    assert [bar.get_x() for bar in axes.patches] == [1, 2, 3, 4]
