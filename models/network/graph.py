"""The call graph, kept call by call as half-edges: (own customer's row, contact's row) in columns.

Decay is lazy. A call is stored with a weight that grows with its time, and a reader divides by the growth of
the present, so no pass ever ages the edges. The unit of growth only changes by powers of two, which is exact:
results do not depend on batch sizes or on which shard holds an edge.
"""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numba
import numpy as np
from scipy.sparse import csr_array

Weighting = Literal["count", "duration", "binary"]
Term = Literal["short", "long"]
WEIGHTINGS: tuple[Weighting, ...] = get_args(Weighting)
TERMS: tuple[Term, ...] = get_args(Term)

DAY_S = 86_400
SHORTEST_CALL_S = 4
LONGEST_CALL_S = 4 * 3600
MESSAGE_S = 60
"""What a call without a duration weighs."""
FADED = 1 / 8
"""The decayed number of calls at which an edge leaves a view: one call, three half-lives later."""

_MADE, _RECEIVED = 1, 2
_MOST_DOUBLINGS = 32
_BLOCK = 2048
_Reading = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, tuple, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Decay:
    """Half-lives, chosen so that one call stays in view for the paper's one month and three months."""

    short_s: float = 10 * DAY_S
    long_s: float = 30 * DAY_S
    churn_delay_s: float = 14 * DAY_S
    """How long after their last call a churner is known. Their edges stay in view that much longer."""

    def __post_init__(self) -> None:
        if not 0 < self.short_s <= self.long_s:
            raise ValueError(f"Half-lives must be above 0, and the short one no longer than the long: {self}")

    def half_life_s(self, term: Term) -> float:
        return self.short_s if term == "short" else self.long_s

    def faded_for_churner(self, term: Term) -> float:
        return FADED * 2 ** -min(self.churn_delay_s / self.half_life_s(term), _MOST_DOUBLINGS)


@dataclass(frozen=True)
class View:
    weighting: Weighting = "count"
    term: Term = "long"


@dataclass(frozen=True)
class Standing:
    """What a reading of the graph depends on besides the calls."""

    now_s: float
    churned: np.ndarray
    """By own customer's row."""
    states: np.ndarray
    """By contact's row, in float32: 1 for a churner, a risk below 1, or NaN for one who casts no vote."""


class CallGraph:
    def __init__(self, decay: Decay) -> None:
        self.decay = decay
        self.size = 0
        self._columns: dict[str, np.ndarray] = {
            "owner": np.empty(0, np.int32),
            "contact": np.empty(0, np.int32),
            "directions": np.empty(0, np.uint8),
            **{f"{term}_{unit}": np.empty(0, np.float32) for term in TERMS for unit in ("calls", "minutes")},
        }
        self._doublings = dict.fromkeys(TERMS, 0)
        self._reindex(0)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: self.size]

    def add(
        self,
        owner: np.ndarray,
        contact: np.ndarray,
        ts_s: np.ndarray,
        duration_s: np.ndarray,
        made: np.ndarray,
    ) -> None:
        """Apply one end of each call. `duration_s` is NaN for a message; `made` says the owner called."""
        duration_s = np.minimum(np.nan_to_num(duration_s, nan=MESSAGE_S), LONGEST_CALL_S)
        real = duration_s >= SHORTEST_CALL_S
        if not real.any():
            return
        edges = self._find_or_add(owner[real].astype(np.int32), contact[real].astype(np.int32))
        directions = np.where(made[real], _MADE, _RECEIVED).astype(np.uint8)
        for term in TERMS:
            growth = self._growth(term, ts_s[real])
            columns = self[f"{term}_calls"], self[f"{term}_minutes"], self["directions"]
            _record(*columns, edges, growth, duration_s[real] / 60, directions)

    def links(self, view: View, standing: Standing, shares: np.ndarray | None = None) -> np.ndarray:
        """Each own customer's four link sums. `shares` scales the weights, by contact's row."""
        return _sum_links(*self._reading(view, standing), shares)

    def weights(self, view: View, standing: Standing) -> np.ndarray:
        """Each half-edge's weight now, and 0 for one that is out of view."""
        return _edge_weights(*self._reading(view, standing))

    def matrix(self, view: View, standing: Standing) -> csr_array:
        weights = self.weights(view, standing)
        seen = weights > 0
        return csr_array(
            (weights[seen].astype(np.float64), (self["owner"][seen], self["contact"][seen])),
            shape=(len(standing.churned), len(standing.states)),
        )

    def mutual(self) -> np.ndarray:
        """The half-edges on which calls have gone both ways."""
        return self["directions"] == _MADE | _RECEIVED

    def prune(self, now_s: float) -> None:
        """Drop the edges that no view would show even for a churner."""
        self.keep(self["long_calls"] >= self.decay.faded_for_churner("long") * self._unit("long", now_s))

    def keep(self, kept: np.ndarray) -> None:
        """Drop other half-edges, and put each customer's together so that a sweep writes in order.

        A customer's half-edges stay in the order of their first calls, and so their sums round the same way.
        """
        order = _group_by_owner(self["owner"], kept)
        for name in self._columns:
            self._columns[name] = self[name][order]
        self.size = len(order)
        self._reindex(self.size)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self._columns} | {
            "doublings": np.array(list(self._doublings.values()))
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._columns = {name: arrays[name].copy() for name in self._columns}
        self._doublings = dict(zip(TERMS, arrays["doublings"].tolist(), strict=True))
        self.size = len(arrays["owner"])
        self._reindex(self.size)

    def _growth(self, term: Term, ts_s: np.ndarray) -> np.ndarray:
        """What one call at each time adds to a stored count. Changes the unit before it could overflow."""
        whole, part = np.divmod(ts_s / self.decay.half_life_s(term), 1)
        behind = int(whole.max()) - self._doublings[term]
        if behind > _MOST_DOUBLINGS:
            for column in (self[f"{term}_calls"], self[f"{term}_minutes"]):
                np.ldexp(column, -behind, out=column)
            self._doublings[term] += behind
        return _powers_of_two(whole.astype(np.int64) - self._doublings[term], part)

    def _unit(self, term: Term, now_s: float) -> float:
        return float(self._growth(term, np.array([now_s]))[0])

    def _reading(self, view: View, standing: Standing) -> _Reading:
        unit = self._unit(view.term, standing.now_s)
        calls = self[f"{view.term}_calls"]
        amounts = self[f"{view.term}_minutes"] if view.weighting == "duration" else calls
        scale, constant = (0, 1) if view.weighting == "binary" else (1 / unit, 0)
        rule = np.array([scale, constant, FADED * unit, self.decay.faded_for_churner(view.term) * unit], "f4")
        return self["owner"], self["contact"], calls, amounts, tuple(rule), standing.churned, standing.states

    def _find_or_add(self, owner: np.ndarray, contact: np.ndarray) -> np.ndarray:
        most = self.size + len(owner)
        if most > len(self._columns["owner"]):
            for name, column in self._columns.items():
                self._columns[name] = np.zeros(most + most // 4, column.dtype)
                self._columns[name][: self.size] = column[: self.size]
        if most > 0.75 * len(self._slots):
            self._reindex(most)
        edges, self.size = _find_or_add(
            self._slots, self._columns["owner"], self._columns["contact"], self.size, owner, contact
        )
        return edges

    def _reindex(self, room: int) -> None:
        self._slots = np.full(1 << (3 * room // 2).bit_length(), -1, np.int32)
        _index(self._slots, self["owner"], self["contact"])


@numba.njit(cache=True, inline="always")
def _first_slot(owner: int, contact: int, slots: int) -> int:
    mixed = (np.int64(owner) << 32 | np.int64(contact)) * -0x61C8864680B583EB
    return ((mixed ^ mixed >> 32) * -0x61C8864680B583EB >> 32) & (slots - 1)  # type: ignore[return-value]


@numba.njit(cache=True)
def _index(slots: np.ndarray, owners: np.ndarray, contacts: np.ndarray) -> None:
    for edge in range(len(owners)):
        slot = _first_slot(owners[edge], contacts[edge], len(slots))
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = edge


@numba.njit(cache=True)
def _find_or_add(
    slots: np.ndarray,
    owners: np.ndarray,
    contacts: np.ndarray,
    size: int,
    owner: np.ndarray,
    contact: np.ndarray,
) -> tuple[np.ndarray, int]:
    edges = np.empty(len(owner), np.int32)
    for call in range(len(owner)):
        slot = _first_slot(owner[call], contact[call], len(slots))
        while slots[slot] >= 0:
            if owners[slots[slot]] == owner[call] and contacts[slots[slot]] == contact[call]:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], owners[size], contacts[size] = size, owner[call], contact[call]
            size += 1
        edges[call] = slots[slot]
    return edges, size


@numba.njit(cache=True)
def _powers_of_two(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    powers = np.empty(len(whole))
    for index in range(len(whole)):
        powers[index] = math.ldexp(2.0 ** part[index], whole[index])
    return powers


@numba.njit(cache=True)
def _record(
    calls: np.ndarray,
    minutes: np.ndarray,
    directions: np.ndarray,
    edges: np.ndarray,
    growth: np.ndarray,
    length: np.ndarray,
    direction: np.ndarray,
) -> None:
    for call, edge in enumerate(edges):
        calls[edge] += growth[call]
        minutes[edge] += growth[call] * length[call]
        directions[edge] |= direction[call]


@numba.njit(cache=True)
def _group_by_owner(owners: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A stable counting sort of the kept half-edges."""
    places = np.zeros(owners.max() + 2 if len(owners) else 1, np.int64)
    for edge in range(len(owners)):
        places[owners[edge] + 1] += kept[edge]
    places = np.cumsum(places)
    order = np.empty(places[-1], np.int32)
    for edge in range(len(owners)):
        if kept[edge]:
            order[places[owners[edge]]] = edge
            places[owners[edge]] += 1
    return order


@numba.njit(cache=True, inline="always")
def _weight(calls: float, amount: float, rule: tuple, churned: bool, state: float) -> float:
    scale, constant, faded, faded_for_churner = rule
    seen = (state == state) & (calls >= (faded_for_churner if churned | (state == 1) else faded))
    return amount * scale + constant if seen else np.float32(0)  # type: ignore[return-value]


@numba.njit(cache=True)
def _edge_weights(
    owners: np.ndarray,
    contacts: np.ndarray,
    calls: np.ndarray,
    amounts: np.ndarray,
    rule: tuple,
    churned: np.ndarray,
    states: np.ndarray,
) -> np.ndarray:
    weights = np.empty(len(owners), np.float32)
    for edge in range(len(owners)):
        weights[edge] = _weight(
            calls[edge], amounts[edge], rule, churned[owners[edge]], states[contacts[edge]]
        )
    return weights


@numba.njit(cache=True)
def _sum_links(
    owners: np.ndarray,
    contacts: np.ndarray,
    calls: np.ndarray,
    amounts: np.ndarray,
    rule: tuple,
    churned: np.ndarray,
    states: np.ndarray,
    shares: np.ndarray | None,
) -> np.ndarray:
    links = np.zeros((len(churned), 4), np.float32)
    fetched = np.empty(_BLOCK, np.float32)
    for start in range(0, len(owners), _BLOCK):
        block = np.uint64(min(_BLOCK, len(owners) - start))
        # Reading contacts' states misses the cache. In a loop of their own, many misses overlap.
        for offset in range(block):
            fetched[offset] = states[np.uint32(contacts[np.uint64(start) + offset])]
        for offset in range(block):
            edge = np.uint64(start) + offset
            owner, state = np.uint32(owners[edge]), fetched[offset]
            weight = _weight(calls[edge], amounts[edge], rule, churned[owner], state)
            churn, stay = (state, np.float32(1) - state) if weight > 0 else (np.float32(0), np.float32(0))
            if shares is not None:
                weight *= shares[contacts[edge]]
            links[owner, 0] += weight * churn
            links[owner, 1] += weight * stay
            links[owner, 2] += churn
            links[owner, 3] += stay
    return links
