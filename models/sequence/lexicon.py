"""Spellings of common words, so that topics can be shown although shards keep no text."""

import numba
import numpy as np
import polars as pl

MAX_SPELLINGS = 20_000
_SLOTS = 2**15
_NOBODY = -1


class Lexicon:
    """Spells a word only once three different customers have used it, so a private word is never kept."""

    def __init__(self) -> None:
        # Per slot: a hash that is not yet common, and its first two users. Allocated by the first message.
        self.candidates = np.empty((0, 3), np.int64)
        self.spellings = pl.DataFrame(schema={"hash": pl.UInt32, "word": pl.String})

    def observe(self, tokens: pl.DataFrame, users: np.ndarray) -> None:
        """Take the output of `tokenise`, and the customer who wrote each token."""
        room = MAX_SPELLINGS - len(self.spellings)
        if not len(self.candidates):
            self.candidates = np.full((_SLOTS, 3), _NOBODY)
        hashes = tokens["hash"].to_numpy()
        unknown = np.flatnonzero(positions_in(self.spellings["hash"].to_numpy(), hashes) < 0)
        common = unknown[_third_uses(self.candidates, hashes[unknown], users[unknown].astype(np.int64))]
        if room and len(common):
            new = tokens[common].select("hash", "word").unique("hash", keep="first", maintain_order=True)
            self.spellings = pl.concat([self.spellings, new.head(room)], rechunk=True).sort("hash")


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
        slot, user = candidates[(hashes[token] >> 1) % len(candidates)], users[token]
        if slot[0] != hashes[token]:
            slot[0], slot[1], slot[2] = hashes[token], user, _NOBODY
        elif user != slot[1] and slot[2] == _NOBODY:
            slot[2] = user
        else:
            third[token] = user != slot[1] and user != slot[2]
    return third
