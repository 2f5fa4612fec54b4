import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.models.survival.covariates import at_start, counting_process, from_earlier_spells
from churnwatch.models.survival.design import Design
from churnwatch.models.survival.spells import inactivity_spells, spell_rows, subscription_spells
from churnwatch.schemas.times import DAY


def transactions(*records):
    """From (day, expiry day, cancel)."""
    frame = pl.DataFrame(list(records), ["ts", "expires_at", "cancel"], orient="row")
    return frame.with_columns(pl.col("ts", "expires_at") * DAY, customer=pl.lit("a"))


def in_days(spells):
    return spells.select(pl.col("start", "end") // DAY, "churned").rows()


@pytest.mark.parametrize(
    ("records", "until", "expected"),
    [
        ([(0, 45, 0)], 340, [(0, 45, True)]),
        ([(0, 45, 0)], 60, [(0, 45, False)]),
        ([(0, 45, 0)], 20, [(0, 20, False)]),
        ([(0, 30, 0), (60, 90, 0)], 80, [(0, 80, False)]),
        ([(0, 30, 0), (61, 91, 0)], 80, [(0, 30, True), (61, 80, False)]),
        ([(0, 90, 0), (73, 73, 1), (90, 120, 0)], 100, [(0, 100, False)]),
        ([(0, 30, 0), (30, 35, 1), (30, 60, 0), (30, 40, 1)], 200, [(0, 35, True)]),
        ([(0, 60, 0), (0, 30, 0)], 200, [(0, 60, True)]),
        ([(0, 30, 0), (10, -16000, 1)], 200, [(0, 10, True)]),
    ],
)
def test_subscription_rules(records, until, expected):
    assert in_days(subscription_spells(transactions(*records), until * DAY)) == expected


def test_inactivity_dates_churn_a_horizon_after_the_last_activity():
    activity = pl.DataFrame({"customer": ["a"] * 3 + ["b"], "ts": [0, 14 * DAY, 29 * DAY, 0]})
    assert in_days(inactivity_spells(activity, 40 * DAY)) == [(0, 28, True), (29, 40, False), (0, 14, True)]


def test_covariates_of_a_returning_customer():
    events = transactions((0, 30, 0), (30, 60, 0), (100, 130, 0), (109, 119, 1))
    events = events.with_columns(
        amount=pl.Series([10, 20, 50, None]), method=pl.Series(["x", "x", "y", None])
    )
    spells = from_earlier_spells(at_start(subscription_spells(events, 300 * DAY), events), events)
    assert spells.select("month", "first_amount", "earlier_churns", "earlier_days", "days_away").rows() == [
        ("01", 10, 0, 0, 0),
        ("04", 50, 1, 60, 40),
    ]
    assert spells.select("earlier_daily_amount", "earlier_method").rows() == [(0, None), (0.5, "x")]
    second = pl.col("spell") == 1
    columns = ["total_cancel", "daily_amount", "last_method", "churned"]
    forward, backward = (counting_process(spells, events, at).filter(second) for at in ("opens", "closes"))
    assert forward.select(columns).rows() == [(0, 50, "y", False), (1, 5, "y", True)]
    assert backward.select(columns).rows() == [(1, 5, "y", False), (1, 2.5, "y", True)]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(-5, 60), st.integers(0, 1)), min_size=1, max_size=12),
    st.integers(1, 250),
)
def test_intervals_tile_their_spells_and_know_no_future(records, cutoff):
    events = transactions(*((day, day + term, cancel) for day, term, cancel in [(0, 30, 0), *records]))

    def build(until):
        known = events.filter(pl.col("ts") < until * DAY)
        spells = from_earlier_spells(subscription_spells(known, until * DAY), known)
        return spells, counting_process(spells, known)

    (spells, intervals), (_, early) = build(400), build(cutoff)
    whole, pieces = spell_rows(spells), spell_rows(intervals)
    assert (pieces.stop - pieces.start).sum() == pytest.approx(whole.stop.sum())
    assert pieces.event.sum() == whole.event.sum()
    early = early.drop("end", "closes", "churned")
    assert early.join(intervals, on=early.columns, how="anti").is_empty()


def test_design_groups_rare_and_unseen_levels_and_fills_gaps():
    table = pl.DataFrame({"city": ["a", "a", "a", "b", "b", "c"], "age": [1, 2, 3, None, None, None]})
    design = Design.learn(table, min_count=2)
    assert design.names == ["city=b", "city (rare)", "age"]
    assert design.groups == {"city": [0, 1], "age": [2]}
    later = pl.DataFrame({"city": ["a", "b", "new"], "age": [7, None, 9]})
    assert design.matrix(later).tolist() == [[0, 0, 7], [1, 0, 2], [0, 1, 9]]
