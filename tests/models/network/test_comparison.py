import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from benchmarks.network_learners import main
from churnwatch.models.network.comparison import History
from churnwatch.models.network.graph import View
from churnwatch.schemas.config import Config
from tests.engine import decode, moment, ts


def random_calls():
    random = np.random.default_rng(0)
    lifetimes = random.uniform(20, 100, 60)
    return [
        {"caller": f"c{caller}", "callee": f"c{callee}", "ts": ts(day), "duration_s": random.exponential(60)}
        for caller, callee in random.integers(0, 60, (900, 2))
        if (day := round(random.uniform(0, lifetimes[caller]), 2)) < 70
    ]


def history_of(calls):
    return History({"calls": decode("calls", calls)["calls"]}, Config.checked({"horizon": "10d"}))


def test_a_period_holds_past_churners_fixed_and_leaves_out_other_numbers():
    rows = [("a", "b", 1), ("b", "c", 15), ("c", "shop", 16), ("c", "c", 17), ("c", "d", 18), ("d", "c", 21)]
    calls = [{"caller": a, "callee": b, "ts": ts(day)} for a, b, day in [*rows, ("c", "b", 22)]]
    period = history_of(calls).period(moment(20))
    network = period.networks[View("binary")]
    np.testing.assert_array_equal(np.sort(network.states), [0, 0, 1, np.nan, np.nan])
    outcomes = dict(zip(period.churned.tolist(), network.links().tolist(), strict=True))
    assert outcomes == {True: [1, 1, 1, 1], False: [0, 1, 0, 1]}


def test_the_future_changes_no_network():
    calls = random_calls()
    whole = history_of(calls).period(moment(35))
    past = history_of([call for call in calls if call["ts"] < ts(35)]).period(moment(35))
    for view, network in whole.networks.items():
        assert np.array_equal(network.links(), past.networks[view].links())


def test_the_command_ranks_every_learner_on_every_view(tmp_path):
    pl.DataFrame(random_calls()).write_csv(tmp_path / "calls.csv")
    result = CliRunner().invoke(main, [str(tmp_path), "--out", str(tmp_path / "out"), "--horizon", "10d"])
    assert result.exit_code == 0, result.output
    results = pl.read_csv(tmp_path / "out" / "results.csv")
    assert results.n_unique(["learner", "weighting", "term"]) == len(results) == 24 * 6
    assert results["auc"].is_between(0, 1).all()
    assert "Kruskal-Wallis" in result.output
    assert (tmp_path / "out" / "ranks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("stream", "header", "message"),
    [("plays", "customer,item", "no calls"), ("calls", "caller,callee", "no cutoff")],
)
def test_the_command_names_what_is_missing(tmp_path, stream, header, message):
    (tmp_path / f"{stream}.csv").write_text(f"{header},ts\na,b,{ts(0)}\n")
    result = CliRunner().invoke(main, [str(tmp_path), "--out", str(tmp_path / "out")])
    assert result.exit_code == 1
    assert message in result.output
