"""A rule of thumb for the time before any label has matured. No alert rests on it."""

import numpy as np

from churnwatch.models.base import Batch, Level
from churnwatch.models.linear import sigmoid
from churnwatch.schemas.config import Config


def prior_probability(batch: Batch, level: Level, config: Config) -> np.ndarray:
    features = batch.features
    if level == "customer" and config.churn == "subscription":
        overdue = np.clip(-features["days_to_expiry"] / config.horizon_days, 0, 1).astype(np.float64)
        manual = features.get("transactions_auto_renew_last", np.nan) == 0
        return sigmoid(-2.5 + 4 * features["cancelled"] + 1.5 * manual + 5 * np.sqrt(overdue))
    # The chance of no active day when their number is Poisson with an uncertain (gamma) mean.
    watched = np.minimum(features["tenure"].astype(np.float64) / config.horizon_days, 1)
    expected = np.maximum(features["days_horizon"], 0.5) / (watched + 0.3)
    return (1 + expected / (3 + features["recency"] / config.horizon_days)) ** -3
