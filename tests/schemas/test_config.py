import pytest
from hypothesis import given
from hypothesis import strategies as st

from churnwatch.schemas.config import load_config
from churnwatch.schemas.errors import ChurnwatchError
from churnwatch.schemas.times import DAY, HOUR, MINUTE, Calendar


def test_options_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "churnwatch.toml").write_text('horizon = "3d"\nshards = 2\n[alerts]\nbudget = 0.5\ncap = 2\n')
    for name, value in {"HORIZON": "4d", "SHARDS": "3", "ALERTS__BUDGET": "0.25", "MODELS": "none"}.items():
        monkeypatch.setenv(f"CHURNWATCH_{name}", value)
    config = load_config(folder=tmp_path, horizon="5d", shards=None)
    assert (config.horizon, config.shards, config.alerts.budget, config.alerts.cap) == (5 * DAY, 3, 0.25, 2)
    assert config.keeps_state_only


def test_the_default_horizon_follows_the_churn_definition():
    assert [load_config(churn=churn).horizon_days for churn in ("inactivity", "subscription")] == [14, 30]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizn": "3d"}, "unknown setting horizn"),
        ({"alerts": {"buget": 1}}, "unknown setting alerts.buget"),
        ({"horizon": 14}, "'14' is not a duration such as 14d"),
        ({"horizon": "36h"}, "whole number of windows"),
        ({"window": "7m"}, "divide a day"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"streams": {"play": {}}}, "unknown stream 'play'"),
        ({"web": {"host": "0.0.0.0"}}, "needs a token"),
        ({"security": {"username": "u", "password": "hunter2"}}, "go with protocol sasl_ssl"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ChurnwatchError, match=message) as raised:
        load_config(**settings)
    assert "hunter2" not in str(raised.value)


def test_an_unknown_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("CHURNWATCH_HORIZN", "3d")
    with pytest.raises(ChurnwatchError, match="CHURNWATCH_HORIZN"):
        load_config()


@pytest.mark.parametrize("minutes", [8, 30, 45, 72, 90, 120, 180, 1440])
@pytest.mark.parametrize("change", [1_711_846_800, 1_729_990_800])
def test_windows_join_up_when_the_clocks_change(minutes, change):
    calendar = Calendar(minutes * MINUTE, "Europe/Berlin")
    moments = range(change * 10**6 - 5 * HOUR, change * 10**6 + 5 * HOUR, MINUTE)
    ends = [calendar.window_end(moment) for moment in moments]
    assert ends == sorted(ends)
    for moment, end in zip(moments, ends, strict=True):
        start = calendar.window_start(end)
        assert start <= moment < end == calendar.window_end(start)


@given(
    st.sampled_from([MINUTE, HOUR, 6 * HOUR, DAY]),
    st.sampled_from(["UTC", "Europe/Berlin", "Asia/Kolkata", "America/Santiago"]),
    st.sampled_from([1_711_846_800, 1_729_990_800, 1_712_458_800, 1_725_768_000]),  # changes of the clocks
    st.integers(-2 * DAY, 2 * DAY),
)
def test_every_moment_is_in_one_window(window, zone, change, distance):
    calendar, moment = Calendar(window, zone), change * 10**6 + distance
    end = calendar.window_end(moment)
    assert calendar.window_start(end) <= moment < end == calendar.window_end(end - 1)
