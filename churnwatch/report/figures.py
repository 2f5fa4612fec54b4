"""The contents of `metrics.json`."""

import math
from typing import Any

import numpy as np
import polars as pl

from churnwatch.models import metrics
from churnwatch.models.examples import Examples
from churnwatch.models.learner import Learner
from churnwatch.output_files import OutputFiles
from churnwatch.report.items import items_at_risk
from churnwatch.schemas.outputs import SURVIVAL_COLUMNS, SURVIVAL_DAYS
from churnwatch.schemas.times import DAY, NEVER, format_duration, iso
from churnwatch.streams.replay import Replay

_COUNTS = ("events", "repeats", "late", "rejected", "customers", "edges", "profiles", "erased")
_PERIODS = 12
_CURVE_POINTS = 100


def measure(replay: Replay, files: OutputFiles) -> dict[str, Any]:
    config, clock, counts = replay.config, replay.clock, replay.counts()
    levels = {}
    for level, learner in replay.trainer.learners.items():
        learner.sample.settle(clock.outages.outages)
        if learner.sample.labelled.height:
            levels[level] = _level(learner, learner.sample.examples(clock.state.as_of), files.start)
    figures = {
        "settings": {
            "churn": config.churn,
            "horizon": format_duration(config.horizon),
            "window": format_duration(config.window),
            "timezone": config.timezone,
        },
        "last_as_of": None if clock.state.as_of == NEVER else iso(clock.state.as_of),
        "counts": {name: counts.get(name, 0) for name in _COUNTS},
        "written": {kind: files.written[kind] for kind in ("estimate", "edge_estimate", "alert", "cleared")},
        "rejected": [
            {"stream": stream, "reason": reason, "count": count}
            for (stream, reason), count in sorted(
                files.rejections.items(), key=lambda pair: (-pair[1], pair[0])
            )
        ],
        "alarms": [alarm | {"as_of": iso(alarm["as_of"])} for alarm in clock.state.alarms],
        "alerts": _alerts(counts),
        "levels": levels,
        "items_at_risk": items_at_risk(files.folder / "edge_estimates.parquet", clock.state.as_of),
    }
    return _plain(figures)


def _alerts(counts: dict[str, int]) -> dict[str, Any]:
    def ratio(part: str, whole: str) -> float:
        return counts.get(part, 0) / counts[whole] if counts.get(whole) else math.nan

    return {
        "sent": counts.get("alerts", 0),
        "judged": counts.get("alerts_judged", 0),
        "precision": ratio("alerts_churned", "alerts_judged"),
        "mean_days_of_warning": ratio("warning_hours", "alerts") / 24,
        "holdout_judged": counts.get("holdout_judged", 0),
        "holdout_churn_rate": ratio("holdout_churned", "holdout_judged"),
    }


def _level(learner: Learner, examples: Examples, start: int) -> dict[str, Any]:
    """Scores are judged as they were published, on the sampled subjects whose labels matured."""
    figures: dict[str, Any] = {
        "weights": learner.panel.blend.weights,
        "models": {name: model.describe(examples) for name, model in learner.panel.models.items()},
    }
    judged = examples.labelled.where(pl.col("modelled") & (pl.col("as_of") >= start))
    if not judged.has_both_classes(1):
        return figures
    label, probability = judged.label, judged.frame["probability"].to_numpy()
    scores = {"published": probability, "recency rule": judged.batch.features["recency"]}
    for column in judged.frame.select(pl.selectors.starts_with("score_")):
        scores[column.name.removeprefix("score_")] = column.to_numpy()
    predicted, observed, _ = metrics.calibration(label, probability)
    figures |= {
        "examples": len(judged),
        "churn_rate": label.mean(),
        "scores": {name: _score(judged, score, name != "recency rule") for name, score in scores.items()},
        "calibration": {"predicted": predicted, "observed": observed},
        "over_time": _over_time(judged),
    }
    if examples.level == "customer":
        figures["survival_by_cohort"] = _cohorts(examples)
    return figures


def _score(judged: Examples, score: np.ndarray, is_probability: bool) -> dict[str, Any]:
    known = ~np.isnan(score)
    label, score = judged.label[known], score[known]
    if not 0 < label.sum() < len(label):
        return {"examples": len(label)}
    draws = metrics.resampled_aucs(label, score, judged.frame["key"].to_numpy()[known])
    order = np.argsort(-score, kind="stable")
    marks = np.linspace(0, len(label), _CURVE_POINTS + 1).astype(int)
    caught = np.r_[0, np.cumsum(label[order])][marks]
    figures = {
        "examples": len(label),
        "auc": metrics.auc(label, score),
        "auc_interval": np.nanpercentile(draws, [2.5, 97.5]),
        "churners_caught": caught / label.sum(),  # by each further hundredth, from the riskiest down
        "stayers_caught": (marks - caught) / (len(label) - label.sum()),
    }
    if is_probability:
        figures["log_loss"] = metrics.log_loss(label, score)
        figures["calibration_error"] = metrics.calibration_error(label, score)
    return figures


def _over_time(judged: Examples) -> list[dict[str, Any]]:
    as_of, probability = judged.frame["as_of"].to_numpy(), judged.frame["probability"].to_numpy()
    periods = (as_of - as_of[0]) // ((as_of[-1] - as_of[0]) // _PERIODS + 1)
    return [
        {
            "from": iso(as_of[rows][0]),
            "auc": metrics.auc(judged.label[rows], probability[rows]),
            "churn_rate": judged.label[rows].mean(),
            "mean_probability": probability[rows].mean(),
        }
        for rows in (periods == period for period in np.unique(periods))
    ]


def _cohorts(examples: Examples) -> dict[str, Any]:
    """The mean curve published in the last horizon, by how long customers have been with us."""
    tenure = pl.col("f:tenure").cut(
        [30, 90, 360], labels=["under 30 days", "30 to 90 days", "90 to 360 days", "over 360 days"]
    )
    recent = examples.frame.filter(pl.col("as_of") > examples.as_of - max(examples.config.horizon, DAY))
    curves = recent.group_by(cohort=tenure).agg(
        pl.col(SURVIVAL_COLUMNS).mean(), order=pl.col("f:tenure").min()
    )
    rows = curves.drop_nulls().sort("order").drop("order").iter_rows()
    return {"days": SURVIVAL_DAYS, "curves": {cohort: curve for cohort, *curve in rows}}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(inner) for inner in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value
