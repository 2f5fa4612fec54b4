"""The LSTM's arithmetic, forwards and backwards, compiled by numba.

Matrices are unit by lane, with a customer in each lane. Loops run across the lanes and every sum has one
fixed order, so a customer's result is the same to the last bit in any batch. BLAS does not promise that.
Gates are in torch's order: admit (input), keep (forget), candidate, emit (output).
"""

import numpy as np
from numba import njit

_LANES = 144  # few enough for a step to stay in the processor's first cache
_compiled = njit(cache=True, error_model="numpy", fastmath={"contract"})
_ONE, _HALF = np.float32(1), np.float32(0.5)

# Lambert's continued fraction for tanh, cut after 11 terms: within 1e-6, and unlike libm it vectorises.
_NUMERATOR = tuple(map(np.float32, (1, 2145, 675675, 64324260, 1964187225, 13749310575)))
_DENOMINATOR = tuple(map(np.float32, (66, 45045, 7567560, 413513100, 6547290750, 13749310575)))
_SATURATED = np.float32(7.5)


@_compiled
def _tanh(x: np.float32) -> np.float32:
    x = min(max(x, -_SATURATED), _SATURATED)
    above, below = _NUMERATOR[0], _DENOMINATOR[0]
    for term in range(1, 6):
        above, below = above * (x * x) + _NUMERATOR[term], below * (x * x) + _DENOMINATOR[term]
    return x * above / below


@_compiled
def _sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@_compiled
def _multiply(weights: np.ndarray, inputs: np.ndarray, out: np.ndarray, lanes: int) -> None:
    """out += weights @ inputs, in the first `lanes` columns. Blocks of 2 by 4 weights save on loads."""
    rows, columns = weights.shape
    for row in range(0, rows - 1, 2):
        upper, lower = out[row], out[row + 1]
        for column in range(0, columns - 3, 4):
            u0, u1, u2, u3 = weights[row, column : column + 4]
            l0, l1, l2, l3 = weights[row + 1, column : column + 4]
            for lane in range(lanes):
                a, b = inputs[column, lane], inputs[column + 1, lane]
                c, d = inputs[column + 2, lane], inputs[column + 3, lane]
                upper[lane] = upper[lane] + u0 * a + u1 * b + u2 * c + u3 * d
                lower[lane] = lower[lane] + l0 * a + l1 * b + l2 * c + l3 * d
    for row in range(rows):
        for column in range(columns - columns % 4 if row < rows - rows % 2 else 0, columns):
            weight = weights[row, column]
            for lane in range(lanes):
                out[row, lane] += weight * inputs[column, lane]


@_compiled
def dense(weights: np.ndarray, biases: np.ndarray, inputs: np.ndarray, squash: bool) -> np.ndarray:
    """weights @ inputs + biases, through tanh if `squash`."""
    out = np.empty((len(weights), inputs.shape[1]), np.float32)
    for row, bias in enumerate(biases):
        for lane in range(out.shape[1]):
            out[row, lane] = bias
    _multiply(weights, inputs, out, inputs.shape[1])
    for row in range(len(out) if squash else 0):
        for lane in range(out.shape[1]):
            out[row, lane] = _tanh(out[row, lane])
    return out


@_compiled
def _step(
    weights: np.ndarray,
    biases: np.ndarray,
    daily: np.ndarray,
    steps: np.ndarray,
    joined: np.ndarray,
    cell: np.ndarray,
    gates: np.ndarray,
) -> None:
    """Advance a lane for each of `steps`. `joined` holds the hidden state, then room for the day's inputs."""
    units, lanes = len(cell), len(steps)
    for row in range(len(daily)):
        for lane in range(lanes):
            joined[units + row, lane] = daily[row, steps[lane]]
    for row, bias in enumerate(biases):
        for lane in range(lanes):
            gates[row, lane] = bias
    _multiply(weights, joined, gates, lanes)
    for unit in range(units):
        admit, keep, candidate, emit = (
            gates[unit],
            gates[units + unit],
            gates[2 * units + unit],
            gates[3 * units + unit],
        )
        for lane in range(lanes):
            admit[lane], keep[lane] = _sigmoid(admit[lane]), _sigmoid(keep[lane])
            candidate[lane], emit[lane] = _tanh(candidate[lane]), _sigmoid(emit[lane])
        for lane in range(lanes):
            cell[unit, lane] = keep[lane] * cell[unit, lane] + admit[lane] * candidate[lane]
            joined[unit, lane] = emit[lane] * _tanh(cell[unit, lane])


@_compiled
def _running(starts: np.ndarray, lengths: np.ndarray, day: int) -> np.ndarray:
    """The steps of this day, for sequences sorted longest first. Those that have ended are masked out."""
    steps, running = np.empty(len(starts), np.uint64), 0
    while running < len(starts) and lengths[running] > day:
        steps[running] = starts[running] + day
        running += 1
    return steps[:running]


@_compiled
def forward(
    weights: np.ndarray,
    biases: np.ndarray,
    daily: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    states: np.ndarray,
) -> None:
    """Advance `states[rows]`, each a hidden and a cell state, over sequences sorted longest first."""
    units = states.shape[2]
    joined, cell = np.zeros((weights.shape[1], _LANES), np.float32), np.zeros((units, _LANES), np.float32)
    gates = np.zeros((len(weights), _LANES), np.float32)
    for first in range(0, len(rows), _LANES):
        block = slice(first, first + _LANES)
        for lane, row in enumerate(rows[block]):
            for unit in range(units):
                joined[unit, lane], cell[unit, lane] = states[row, 0, unit], states[row, 1, unit]
        for day in range(lengths[first]):
            _step(weights, biases, daily, _running(starts[block], lengths[block], day), joined, cell, gates)
        for lane, row in enumerate(rows[block]):
            for unit in range(units):
                states[row, 0, unit], states[row, 1, unit] = joined[unit, lane], cell[unit, lane]


@_compiled
def backward(
    weights: np.ndarray,
    biases: np.ndarray,
    daily: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    transposed: np.ndarray,
    by_last_hidden: np.ndarray,
) -> np.ndarray:
    """Derivatives by `daily`, given those by the last hidden states. `transposed` is that of `weights`."""
    units, by_daily = len(by_last_hidden), np.zeros_like(daily)
    for first in range(0, len(starts), _LANES):
        block, days, lanes = slice(first, first + _LANES), lengths[first], min(_LANES, len(starts) - first)
        joined, cells = (
            np.zeros((len(transposed), lanes), np.float32),
            np.zeros((days + 1, units, lanes), np.float32),
        )
        gates = np.empty((days, len(weights), lanes), np.float32)
        for day in range(days):
            for unit in range(units):
                for lane in range(lanes):
                    cells[day + 1, unit, lane] = cells[day, unit, lane]
            steps = _running(starts[block], lengths[block], day)
            _step(weights, biases, daily, steps, joined, cells[day + 1], gates[day])
        by_joined, by_cell = np.zeros_like(joined), np.zeros_like(cells[0])
        for unit in range(units):
            for lane in range(lanes):
                by_joined[unit, lane] = by_last_hidden[unit, first + lane]
        for day in range(days - 1, -1, -1):
            steps = _running(starts[block], lengths[block], day)
            _step_back(gates[day], cells[day], cells[day + 1], by_joined, by_cell, len(steps))
            for row in range(len(by_joined)):
                for lane in range(len(steps)):
                    by_joined[row, lane] = 0
            _multiply(transposed, gates[day], by_joined, len(steps))
            for row in range(len(daily)):
                for lane, step in enumerate(steps):
                    by_daily[row, step] = by_joined[units + row, lane]
    return by_daily


@_compiled
def _step_back(
    gates: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    by_hidden: np.ndarray,
    by_cell: np.ndarray,
    lanes: int,
) -> None:
    """Replace the gates by the derivatives by their sums, and take `by_cell` back to the cell `before`."""
    units = len(before)
    for unit in range(units):
        for lane in range(lanes):
            admit, keep = gates[unit, lane], gates[units + unit, lane]
            candidate, emit = gates[2 * units + unit, lane], gates[3 * units + unit, lane]
            squashed = _tanh(after[unit, lane])
            by_after = by_cell[unit, lane] + by_hidden[unit, lane] * emit * (_ONE - squashed * squashed)
            gates[unit, lane] = by_after * candidate * admit * (_ONE - admit)
            gates[units + unit, lane] = by_after * before[unit, lane] * keep * (_ONE - keep)
            gates[2 * units + unit, lane] = by_after * admit * (_ONE - candidate * candidate)
            gates[3 * units + unit, lane] = by_hidden[unit, lane] * squashed * emit * (_ONE - emit)
            by_cell[unit, lane] = by_after * keep
