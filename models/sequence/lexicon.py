"""Spellings of common words, so that topics can be shown although shards keep no text."""

import numba
import numpy as np
import polars as pl

from churnwatch.models.keys import NO_KEY, mix
from churnwatch.models.sequence.sequences import Sequences, lists, offsets_of, ranges
from churnwatch.models.sequence.words import STARTS_MESSAGE, hash_words
from churnwatch.schemas.packing import Saved

MAX_SPELLINGS = 20_000
_SLOTS = 2**15
_SAMPLE = 1024
_SPELLED_PER_EXAMPLE = 12


class Lexicon:
    """Spells a word only once three different customers have used it, so a private word is never kept.

    Shards pool a bounded sample of each window's unspelled words, so all of them hold the same lexicon.
    """

    def __init__(self) -> None:
        # Per slot: a hash that is not yet common, and its first two users. Allocated by the first message.
        self.candidates = np.zeros((0, 3), np.uint64)
        self.spellings = pl.DataFrame(schema={"hash": pl.UInt32, "word": pl.String})

    def propose(self, tokens: pl.DataFrame, users: np.ndarray, salt: int) -> pl.DataFrame:
        """This shard's part of the sample, from the output of `tokenise` and each writer's key."""
        hashes = tokens["hash"].to_numpy()
        unspelled = np.flatnonzero(positions_in(self.spellings["hash"].to_numpy(), hashes) < 0)
        draws = mix(mix(users[unspelled], hashes[unspelled]), salt)
        draws, chosen = (part[:_SAMPLE] for part in np.unique(draws, return_index=True))
        return (
            tokens[unspelled[chosen]]
            .select("hash", "word")
            .with_columns(user=users[unspelled[chosen]], draw=draws)
        )

    def observe(self, proposals: pl.DataFrame) -> None:
        """Take the proposals of every shard."""
        if not len(self.candidates):
            self.candidates = np.zeros((_SLOTS, 3), np.uint64)
        sample = proposals.sort("draw").head(_SAMPLE)
        common = _third_uses(self.candidates, sample["hash"].to_numpy(), sample["user"].to_numpy())
        if common.any():
            new = (
                sample.filter(common).select("hash", "word").unique("hash", keep="first", maintain_order=True)
            )
            # By way of a list, so that no buffer which also holds private words stays referenced.
            new = pl.DataFrame(new.to_dict(as_series=False), new.schema)
            self.spellings = pl.concat([self.spellings, new], rechunk=True).head(MAX_SPELLINGS).sort("hash")

    def spell_latest(self, sequences: Sequences) -> pl.Series:
        """For each customer, the common words among their last few, which is plenty to name the topics."""
        bounds = sequences.word_offsets[sequences.offsets]
        counts = np.minimum(np.diff(bounds), _SPELLED_PER_EXAMPLE)
        hashes = sequences.words[ranges(bounds[1:] - counts, counts)] & ~STARTS_MESSAGE
        found = positions_in(self.spellings["hash"].to_numpy(), hashes)
        words = self.spellings["word"].gather(found[found >= 0]).to_arrow()
        return lists(words, offsets_of(found >= 0)[offsets_of(counts)]).list.join(" ")

    def forget(self, users: np.ndarray) -> None:
        self.candidates[np.isin(self.candidates[:, 1:], users).any(axis=1)] = 0

    def save(self) -> Saved:
        return {"candidates": self.candidates, "spellings": self.spellings}

    def load(self, saved: Saved) -> None:
        self.candidates, self.spellings = saved["candidates"], saved["spellings"]


def read_spellings(spelled: pl.Series) -> dict[int, str]:
    """Words by hash, from the output of `Lexicon.spell_latest`."""
    words = spelled.str.extract_all(r"\S+").explode().drop_nulls().unique()
    return dict(zip(hash_words(words).tolist(), words, strict=True))


def positions_in(vocabulary: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """The position of each hash in a sorted vocabulary, or -1."""
    if not len(vocabulary):
        return np.full(len(hashes), -1)
    positions = np.minimum(np.searchsorted(vocabulary, hashes), len(vocabulary) - 1)
    return np.where(vocabulary[positions] == hashes, positions, -1)


@numba.njit(cache=True)
def _third_uses(candidates: np.ndarray, hashes: np.ndarray, users: np.ndarray) -> np.ndarray:
    third = np.zeros(len(hashes), np.bool_)
    for token in range(len(hashes)):
        slot, user = candidates[(hashes[token] >> 1) % _SLOTS], users[token]
        if slot[0] != hashes[token]:
            slot[0], slot[1], slot[2] = hashes[token], user, NO_KEY
        elif user != slot[1] and slot[2] == NO_KEY:
            slot[2] = user
        else:
            third[token] = user != slot[1] and user != slot[2]
    return third
