"""The wheel, and the files that deploy it."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from churnwatch.demo import Demo
from churnwatch.operations.overview import overview
from churnwatch.operations.prometheus import exposition
from churnwatch.schemas.config import Config
from tests.programs import require

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_whole_package_under_one_name(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"churnwatch"}
    for needed in (
        "models/activity/model.py",
        "schemas/json/alert.json",
        "report/templates/report.html",
        "models/edge/report.html",
        "dashboard/static/page.js",
    ):
        assert f"churnwatch/{needed}" in names


def test_the_alert_rules_fire_when_they_should():
    subprocess.run([require("promtool"), "test", "rules", "rules_test.yml"], cwd=ROOT / "deploy", check=True)


def test_rules_and_panels_use_metrics_that_exist():
    view = overview(Demo(Config.checked({"models": "none"}), print))
    view |= {"as_of": "2024-01-01T00:00:00Z", "closes": [{"mean_risk": 0.1}], "accuracy": {"auc": 0.8}}
    queries = (ROOT / "deploy" / "rules.yml").read_text() + json.dumps(
        json.loads((ROOT / "deploy" / "grafana.json").read_text())
    )
    assert set(re.findall(r"churnwatch_\w+", queries)) <= set(
        re.findall(r"churnwatch_\w+", exposition(view).decode())
    )
