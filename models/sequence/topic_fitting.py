"""Fit LDA, and choose the number of topics by coherence."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import polars as pl
import tomotopy
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from churnwatch.models.sequence.sequences import Sequences
from churnwatch.models.sequence.topics import PRIOR_PER_TOPIC, Topics
from churnwatch.models.sequence.words import STARTS_MESSAGE, hash_words, message_offsets

MAX_TOPICS = 12
MIN_MESSAGES = 100
MAX_MESSAGES = 4000
MAX_FITTED_WORDS = 40_000
MAX_VOCABULARY = 5000
MIN_CUSTOMERS_PER_WORD = 3
MAX_SHARE_OF_MESSAGES = 0.4
TOP_WORDS = 10
_SURPLUS_TOPICS = 20
_SWEEPS = 150
# Joining a rare topic to a common one hardly changes the score, so near-ties go to the larger number.
_COHERENCE_TOLERANCE = 0.05


def fit_topics(sequences: Sequences, customers: np.ndarray, spellings: Mapping[int, str]) -> Topics:
    """Topics of the messages in `sequences`, or none if they are too few. `customers` says whose each is."""
    vocabulary, bags = _bags_of_words(sequences, customers)
    if bags.shape[0] < MIN_MESSAGES or len(vocabulary) < 2 * TOP_WORDS:
        return Topics.none()
    documents = [list(map(str, bags.indices[start:end].tolist())) for start, end in pairwise(bags.indptr)]
    mergers = _mergers(_fit_lda(documents, len(vocabulary)))
    fits = {fit.shape[1]: fit for fit in mergers if fit.shape[1] <= MAX_TOPICS}
    scores = {count: coherence(bags, _rank_words(fits[count], bags)[:, :TOP_WORDS]) for count in sorted(fits)}
    best = max(scores.values())
    enough = best - _COHERENCE_TOLERANCE * abs(best)
    chosen = fits[max(count for count, score in scores.items() if score >= enough)]
    top_words = [
        [spellings[word] for word in vocabulary[ranked].tolist() if word in spellings][:TOP_WORDS]
        for ranked in _rank_words(chosen, bags)[:, : 3 * TOP_WORDS]
    ]
    return Topics(vocabulary, chosen, top_words, {str(count): score for count, score in scores.items()})


def _bags_of_words(sequences: Sequences, customers: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """The vocabulary, and a message by word matrix of a bounded sample of the messages."""
    offsets = message_offsets(sequences.words)
    steps = np.searchsorted(sequences.word_offsets, offsets[:-1], side="right") - 1
    hashes = sequences.words & ~STARTS_MESSAGE
    word, message = pl.col("word"), pl.col("message")
    # A customer's examples overlap in time, so one message arrives many times. The sum identifies it.
    messages = pl.DataFrame(
        {
            "customer": customers[sequences.owners[steps]],
            "checksum": np.diff(np.append(0, np.cumsum(hashes, dtype=np.int64))[offsets]),
            "start": offsets[:-1],
            "end": offsets[1:],
        }
    ).unique(["customer", "checksum"], keep="first", maintain_order=True)
    sample = messages[np.random.default_rng(0).permutation(len(messages))[:MAX_MESSAGES]]
    tokens = (
        sample.filter((pl.col("end") - pl.col("start")).cum_sum() <= MAX_FITTED_WORDS)
        .with_row_index("message")
        .select("message", "customer", position=pl.int_ranges("start", "end"))
        .explode("position")
    )
    tokens = tokens.with_columns(word=hashes[tokens["position"].to_numpy()])
    vocabulary = (
        tokens.group_by("word")
        .agg(messages=pl.len(), customers=pl.col("customer").n_unique())
        .filter(
            pl.col("customers") >= MIN_CUSTOMERS_PER_WORD,
            pl.col("messages") <= MAX_SHARE_OF_MESSAGES * tokens["message"].n_unique(),
            ~word.is_in(hash_words(pl.Series(sorted(ENGLISH_STOP_WORDS))).tolist()),
        )
        .sort("messages", "word", descending=True)
        .head(MAX_VOCABULARY)["word"]
        .sort()
    )
    cells = tokens.filter(word.is_in(vocabulary.implode())).select(
        message.rank("dense") - 1, word.rank("dense") - 1
    )
    shape = (cells["message"].n_unique(), len(vocabulary))
    return vocabulary.to_numpy(), sparse.csr_array((np.ones(len(cells)), tuple(cells.to_numpy().T)), shape)


def _fit_lda(documents: list[list[str]], vocabulary_size: int) -> np.ndarray:
    """Word by topic counts, smoothed, from collapsed Gibbs sampling."""
    lda = tomotopy.LDAModel(k=_SURPLUS_TOPICS, alpha=PRIOR_PER_TOPIC, seed=0)
    lda.optim_interval = 0
    for document in documents:
        lda.add_doc(document)
    lda.train(_SWEEPS, workers=1)
    counts = np.empty((vocabulary_size, lda.k))
    counts[[int(word) for word in lda.used_vocabs]] = np.transpose(
        [lda.get_topic_word_dist(topic, normalize=False) for topic in range(lda.k)]
    )
    return counts


def _mergers(counts: np.ndarray) -> Iterator[np.ndarray]:
    """Word by topic probabilities for ever fewer topics, the largest first, joining the two most alike.

    A sampler given just enough topics tends to split a common one and miss a rare one. With a surplus it
    finds both, and the splits can be undone.
    """
    while counts.shape[1] >= 2:
        counts = counts[:, np.argsort(-counts.sum(axis=0), kind="stable")]
        probabilities = counts / counts.sum(axis=0)
        yield probabilities.astype(np.float32)
        overlaps = np.triu(np.sqrt(probabilities).T @ np.sqrt(probabilities), 1)
        kept, joined = np.unravel_index(overlaps.argmax(), overlaps.shape)
        counts[:, kept] += counts[:, joined]
        counts = np.delete(counts, joined, axis=1)


def _rank_words(probabilities: np.ndarray, bags: sparse.csr_array) -> np.ndarray:
    """Topic by rank. A word ranks high if the topic uses it and its messages are about little else.

    That keeps out, in any language, the filler words that the sampler had to put in some topic.
    """
    by_message = bags @ (probabilities / probabilities.sum(axis=1, keepdims=True))
    purity = bags.T @ (by_message / by_message.sum(axis=1, keepdims=True)) / bags.sum(axis=0)[:, None]
    return np.argsort(-probabilities * purity**2, axis=0, kind="stable").T


def coherence(bags: sparse.csr_array, top_words: np.ndarray) -> float:
    """Normalised pointwise mutual information in messages, averaged over the pairs in each topic's words.

    A pair scores near 1 if its words occur only together and 0 if they are independent. One is added to the
    counts, as rare words seldom meet in short messages. A pair that several topics share is counted once,
    or splitting a good topic in two would be rewarded.
    """
    first, second = np.triu_indices(top_words.shape[1], 1)
    pairs = np.sort([top_words[:, first].ravel(), top_words[:, second].ravel()], axis=0)
    words, positions = np.unique(np.unique(pairs, axis=1), return_inverse=True)
    left, right = positions.reshape(2, -1)
    uses, messages = bags[:, words], bags.shape[0]
    meetings = (uses.T @ uses).toarray()
    observed = meetings[left, right] + 1
    expected = meetings[left, left] * meetings[right, right] / messages + 1
    return float(np.sum(np.log(observed / expected) / -np.log(observed / (messages + 2))) / pairs.shape[1])
