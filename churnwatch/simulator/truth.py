"""Churn probabilities for an observer who knows every hidden rate but none of the coin flips."""

import numpy as np
import polars as pl

from churnwatch.simulator.billing import Billing
from churnwatch.simulator.columns import DAY, times
from churnwatch.simulator.plays import INACTIVITY_DAYS, PLAY_CHANCE, Plays
from churnwatch.simulator.population import Population

SUBSCRIPTION_DAYS = 30


def truth(people: Population, billing: Billing, plays: Plays, day: int) -> dict[str, pl.DataFrame]:
    """The truth at the midnight that begins `day`, for the subjects that are scored then."""
    chances = np.stack([billing.visit_chance(day + ahead) for ahead in range(INACTIVITY_DAYS)])
    return {
        "truth": _customers(people, billing, chances, day),
        "truth_edges": _edges(people, plays, chances, day),
    }


def _customers(people: Population, billing: Billing, chances: np.ndarray, day: int) -> pl.DataFrame:
    active = people.last_visit >= day - INACTIVITY_DAYS
    subscribed = billing.expiry + SUBSCRIPTION_DAYS > day
    who = np.flatnonzero(active | subscribed)
    present, weekly, expiry = people.present[who], people.weekly[who], billing.expiry[who]

    visits = 1 - (1 - chances[:, who]).prod(axis=0)
    stays_to_expiry = _never(weekly * people.risk[who, None], day, expiry)
    forgets = _never(weekly, np.maximum(expiry, day), expiry + SUBSCRIPTION_DAYS)
    renews = stays_to_expiry * np.where(billing.automatic[who], 1, 1 - forgets)
    return pl.DataFrame(
        {
            "as_of": times(np.full(len(who), day * DAY)),
            "customer": people.ids.gather(who),
            "inactivity": np.where(active[who], 1 - present * visits, np.nan),
            "subscription": np.where(subscribed[who], 1 - present * renews, np.nan),
        },
        nan_to_null=True,
    )


def _edges(people: Population, plays: Plays, chances: np.ndarray, day: int) -> pl.DataFrame:
    waiting, plays_again = people.present.copy(), np.zeros(people.size)
    for chance in chances:
        plays_again += waiting * chance * PLAY_CHANCE
        waiting *= 1 - chance + chance * (1 - PLAY_CHANCE) * (1 - people.risk)
    edge = np.nonzero(plays.last_play >= day - INACTIVITY_DAYS)
    return pl.DataFrame(
        {
            "as_of": times(np.full(len(edge[0]), day * DAY)),
            "customer": people.ids.gather(edge[0]),
            "item": plays.ids.gather(plays.item[edge]),
            "inactivity": 1 - plays.alive[edge] * plays_again[edge[0]],
        }
    )


def _never(weekly: np.ndarray, start: np.ndarray | int, stop: np.ndarray) -> np.ndarray:
    """The chance that something with these chances by weekday happens on no day of [start, stop)."""
    shift = 6 - np.arange(7)
    occurrences = (stop[:, None] + shift) // 7 - (np.reshape(start, (-1, 1)) + shift) // 7
    return ((1 - weekly) ** np.maximum(occurrences, 0)).prod(axis=1)
