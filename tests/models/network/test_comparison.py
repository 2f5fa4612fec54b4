import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from benchmarks.network_learners import main
from churnwatch.models.network.comparison import History
from churnwatch.models.network.graph import DAY_S, View


def random_calls():
    random = np.random.default_rng(0)
    caller, callee = random.integers(0, 60, (2, 900))
    ts_s = (random.random(900) * random.uniform(20, 100, 60)[caller] * DAY_S).astype(int)
    columns = {"caller": caller.astype(str), "callee": callee.astype(str), "ts_s": ts_s}
    return pl.DataFrame(columns | {"duration_s": random.exponential(60, 900)}).filter(ts_s < 70 * DAY_S)


def history_of(calls):
    return History(calls, calls.select("ts_s", customer="caller"), 10 * DAY_S)


def test_a_period_holds_past_churners_fixed_and_leaves_out_other_numbers():
    rows = [("a", "b", 1), ("b", "c", 15), ("c", "shop", 16), ("c", "c", 17), ("c", "d", 18), ("d", "c", 21)]
    rows = [(caller, callee, day * DAY_S, 60.0) for caller, callee, day in [*rows, ("c", "b", 22)]]
    calls = pl.DataFrame(rows, ["caller", "callee", "ts_s", "duration_s"], orient="row")
    period = history_of(calls).period(20 * DAY_S)
    network = period.networks[View("binary")]
    np.testing.assert_array_equal(network.states, [1, 0, 0, np.nan])
    assert network.unknown.tolist() == [1, 2]
    assert network.links().tolist() == [[1, 1, 1, 1], [0, 1, 0, 1]]
    assert period.churned.tolist() == [True, False]


def test_the_future_changes_no_network():
    calls, cutoff_s = random_calls(), 12 * DAY_S
    whole, past = (
        history_of(part).period(cutoff_s) for part in (calls, calls.filter(pl.col("ts_s") < cutoff_s))
    )
    for view, network in whole.networks.items():
        assert np.array_equal(network.links(), past.networks[view].links())


def test_the_command_ranks_every_learner_on_every_view(tmp_path):
    random_calls().with_columns(ts=pl.from_epoch("ts_s")).write_parquet(tmp_path / "calls.parquet")
    result = CliRunner().invoke(main, [str(tmp_path), "--out", str(tmp_path / "out"), "--horizon-days", "10"])
    assert result.exit_code == 0, result.output
    results = pl.read_csv(tmp_path / "out" / "results.csv")
    assert results.n_unique(["learner", "weighting", "term"]) == len(results) == 24 * 6
    assert results["auc"].is_between(0, 1).all()
    assert "Kruskal-Wallis" in result.output
    assert (tmp_path / "out" / "ranks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "has no calls"), ("caller,callee,ts\na,b,2024-01-01T00:00:00Z\n", "No cutoff")],
)
def test_the_command_names_what_is_missing(tmp_path, text, message):
    if text:
        (tmp_path / "calls.csv").write_text(text)
    result = CliRunner().invoke(main, [str(tmp_path), "--out", str(tmp_path / "out")])
    assert result.exit_code == 1
    assert message in result.output
