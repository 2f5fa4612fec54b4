"""Daily usage logs and messages, with the `order` and `topics` signs."""

import numpy as np
import polars as pl

from churnwatch.simulator.columns import VISIT_SECONDS, times, words
from churnwatch.simulator.population import Population

MINUTES_CYCLE = np.array([8.0, 20.0, 50.0])
MESSAGE_CHANCE = 0.4
REPLY_CHANCE = 0.5
TEXTS_PER_TOPIC = 400
COMPLAINTS = (
    "crash frozen broken error slow lag stuck bug restart lost",
    "refund expensive charged overpriced waste unfair fee complaint rival switch",
)
SMALL_TALK = (
    "level boss puzzle hint score bonus quest map secret trophy",
    "friend team invite match league chat gift party club weekend",
    "avatar theme sound language profile photo colour badge nickname music",
)
REPLIES = ("thanks message received answer soon support glad help welcome regards",)
FILLERS = "the my app today again please this really"


class AppLogs:
    """One usage row a visit, and sometimes a message and its reply."""

    def __init__(self, people: Population) -> None:
        self.people = people
        self.rng = people.rng
        self.step = self.rng.integers(len(MINUTES_CYCLE), size=people.size)
        self.complaints, self.small_talk, self.replies = map(self._texts, (COMPLAINTS, SMALL_TALK, REPLIES))

    def usage(self, who: np.ndarray, start: np.ndarray, fading: np.ndarray) -> pl.DataFrame:
        """Minutes climb through the cycle, or fall through it for a fading customer: the same totals."""
        self.step[who] = (self.step[who] + np.where(fading[who], -1, 1)) % len(MINUTES_CYCLE)
        minutes = MINUTES_CYCLE[self.step[who]] * self.rng.lognormal(0, 0.12, len(who))
        return pl.DataFrame(
            {
                "ts": times(start),
                "customer": self.people.ids.gather(who),
                "minutes": minutes.round(1),
                "screens": 1 + self.rng.poisson(6, len(who)),
            }
        )

    def messages(self, who: np.ndarray, start: np.ndarray, unhappy: np.ndarray) -> pl.DataFrame:
        """Unhappy customers write as often and as many words as the others, about other things."""
        writes = self.rng.random(len(who)) < MESSAGE_CHANCE
        who, count = who[writes], int(writes.sum())
        seconds = start[writes] + self.rng.integers(1, VISIT_SECONDS // 2, count)
        complains = pl.Series(self.rng.random(count) < np.where(unhappy[who], 0.9, 0.02))
        text = self._pick(self.complaints, count).zip_with(complains, self._pick(self.small_talk, count))
        sent = self._rows(who, seconds, text, "sent")
        replies = self._rows(who, seconds + VISIT_SECONDS // 2, self._pick(self.replies, count), "received")
        return pl.concat([sent, replies.filter(self.rng.random(count) < REPLY_CHANCE)])

    def _rows(self, who: np.ndarray, seconds: np.ndarray, text: pl.Series, direction: str) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "ts": times(seconds),
                "customer": self.people.ids.gather(who),
                "text": text,
                "direction": words([direction], np.zeros(len(who))),
            }
        )

    def _pick(self, texts: pl.Series, count: int) -> pl.Series:
        return texts.gather(self.rng.integers(len(texts), size=count))

    def _texts(self, topics: tuple[str, ...]) -> pl.Series:
        vocabularies = [np.array(topic.split() * 2 + FILLERS.split()) for topic in topics]
        return pl.Series(
            " ".join(self.rng.choice(vocabulary, length))
            for vocabulary in vocabularies
            for length in self.rng.integers(5, 12, TEXTS_PER_TOPIC)
        )
