"""Who the customers are, when they visit, and the chance that they have already left."""

import numpy as np
import polars as pl

from churnwatch.simulator.columns import DAY, VISIT_SECONDS, names, times, words

GENRES = ("puzzle", "racing", "strategy", "cards", "sports")
UTC_OFFSET_HOURS = {"America/New_York": -5, "Europe/London": 0, "Europe/Berlin": 1, "Asia/Tokyo": 9}
FOUNDER_SHARE = 0.5
NEVER = -(10**6)
# Indexed by day % 7, and day 0 (1 January 1970) was a Thursday.
WEEKEND = np.array([0.0, 0.4, 1.0, 0.9, -0.3, -0.3, -0.2])


class Population:
    """A customer leaves for good after a visit, with the chance `risk`, and tells nobody."""

    def __init__(self, size: int, days: range, rng: np.random.Generator) -> None:
        self.size = size
        self.rng = rng
        self.ids = names("c", size, rng)
        self.founder = np.arange(size) < size * FOUNDER_SHARE
        self.joins = np.sort(np.where(self.founder, days.start, rng.integers(days.start, days.stop, size)))
        self.taste = rng.integers(len(GENRES), size=size)
        self.zone = rng.integers(len(UTC_OFFSET_HOURS), size=size)
        rate = 0.1 + 0.7 * rng.beta(1.6, 2.6, (size, 1))
        self.weekly = np.clip(rate * (1 + rng.normal(0.25, 0.2, (size, 1)) * WEEKEND), 0.02, 0.95)
        self.risk = np.zeros(size)
        self.last_visit = np.full(size, NEVER)
        self.gone = np.zeros(size, bool)
        # The chance of not being gone, for an observer who knows `risk` and sees only the events.
        self.present = np.ones(size)

    def profiles(self) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "customer": self.ids,
                "ts": times(self.joins * DAY),
                "time_zone": words(list(UTC_OFFSET_HOURS), self.zone),
                "opt_out": np.zeros(self.size, np.int8),
                "age": self.rng.integers(18, 70, self.size),
                "channel": words(("search", "advert", "referral"), self.rng.integers(3, size=self.size)),
                "favourite_genre": words(GENRES, self.taste),
            }
        )

    def visit(self, day: int, chance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw the day's visitors, and the second at which each arrives."""
        visits = (self.rng.random(self.size) < chance) & (self.joins <= day) & ~self.gone
        silent = ~visits & (self.last_visit != NEVER)
        self.present[silent] = after_silence(self.present[silent], chance[silent])
        who = np.flatnonzero(visits)
        self.last_visit[who] = day
        hour = self.rng.normal(18, 4, len(who)) - np.array(list(UTC_OFFSET_HOURS.values()))[self.zone[who]]
        second = (hour % 24 / 24 * (DAY - VISIT_SECONDS)).astype(np.int64)
        return who, day * DAY + second


def after_silence(alive: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    """Bayes' rule for something that would have shown itself with `chance` if alive, and did not."""
    return alive * (1 - chance) / (1 - alive * chance)
