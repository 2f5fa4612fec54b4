"""The command line and the Python API, on files."""

import json
import subprocess
import sys
import tomllib

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import churnwatch
from churnwatch.local_broker import free_port
from tests.deployment import COMMAND


def cli(*words, cwd=None):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, cwd=cwd, timeout=300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    cli("simulate", "--out", folder / "sim", "--customers", 400, "--days", 24)
    plays = pl.read_csv(folder / "sim" / "plays.csv", infer_schema=False)
    nameless = plays.head(3).with_columns(customer=None)
    plays = pl.concat([plays, nameless], how="vertical_relaxed").rename({"network": "<script>$x^$"})
    plays.with_columns(item="<script>" + pl.col("item")).write_csv(folder / "sim" / "plays.csv")
    done = cli("backtest", folder / "sim", "--horizon", "4d", "--models", "activity", "--out", folder / "out")
    assert done.returncode == 0, done.stderr
    (folder / "summary").write_text(done.stdout)
    return folder


def test_a_backtest_accounts_for_every_record(folder):
    counts = json.loads((folder / "out" / "metrics.json").read_text())["counts"]
    streams = ("plays", "calls", "app_logs", "transactions")
    records = sum(pl.read_csv(folder / "sim" / f"{name}.csv", infer_schema=False).height for name in streams)
    assert (counts["events"] + counts["repeats"], counts["rejected"]) == (records - 3, 3)
    assert "3 plays rejected: customer is missing" in (folder / "summary").read_text()
    assert pl.read_parquet(folder / "out" / "estimates.parquet").schema["as_of"] == pl.Datetime("us", "UTC")


def test_the_report_is_self_contained_and_keeps_text_as_text(folder):
    page = (folder / "out" / "report.html").read_text()
    assert page.count("<svg") >= 6
    assert "<script" not in page
    assert "src=" not in page


def test_data_frames_give_what_files_do_and_from_and_until_only_trim(folder):
    frames = {file.stem: pl.read_csv(file, infer_schema=False) for file in (folder / "sim").glob("*.csv")}
    frames["calls"] = frames["calls"].with_columns(pl.col("ts").str.to_datetime(time_zone="UTC")).to_pandas()
    whole = churnwatch.Backtest(folder / "out")
    start, until = whole.estimates["as_of"].unique().sort().gather([10, 21])
    part = churnwatch.backtest(
        frames, folder / "part", start=start, until=until, horizon="4d", models=["activity"]
    )
    assert_frame_equal(
        part.estimates, whole.estimates.filter(pl.col("as_of").is_between(start, until)), check_exact=True
    )
    assert "a change of +0.0000 (95%: +0.0000 to +0.0000)" in cli("compare", whole.folder, part.folder).stdout


def test_init_drafts_a_configuration_that_reads_foreign_files(tmp_path):
    rows = "msno,is_cancel,transaction_date,membership_expire_date\nu1,0,20160119,20160219\n"
    (tmp_path / "payments.csv").write_text(rows)
    (tmp_path / "sessions.csv").write_text("User ID;Game;Time\nu1;chess;1/20/16 2:56 PM\n")
    assert cli("init", tmp_path).returncode == 0
    draft = tomllib.loads((tmp_path / "churnwatch.toml").read_text())
    assert (draft["churn"], draft["streams"]["plays"]["date_order"]) == ("subscription", "mdy")
    result = churnwatch.backtest(tmp_path, tmp_path / "out", models=["activity"])
    assert (result.metrics["counts"]["events"], result.edge_estimates["item"].item()) == (2, "chess")
    assert "exists" in cli("init", tmp_path).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("backtest missing --out out", "missing does not exist"),
        ("backtest --out out", "either a folder or --topics"),
        ("backtest . --out out --horizon soon", "'soon' is not a duration"),
        ("backtest . --out out --models magic", "unknown model 'magic'"),
        ("backtest . --out out --config none.toml", "cannot read none.toml"),
        ("backtest . --out out --until never", "'never' is not a time"),
        ("backtest . --out plays.csv", "plays.csv: File exists"),
        (
            "backtest . --out out",
            "no event could be read: 1 records were rejected, 1 of plays because ts is not a time",
        ),
        ("simulate --out out --without luck", "luck"),
        ("run --broker 127.0.0.1:{port}", "cannot reach Kafka at 127.0.0.1"),
    ],
)
def test_a_mistake_is_one_clear_line(tmp_path, words, cause):
    (tmp_path / "plays.csv").write_text("customer,item,ts\na,x,never\n")
    done = cli(*words.format(port=free_port()).split(), cwd=tmp_path)
    assert done.returncode
    assert len(done.stderr.splitlines()) == 1
    assert cause in done.stderr


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "churnwatch", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "backtest" in done.stdout
    assert not imported & {"torch", "numba", "faust", "polars"}
