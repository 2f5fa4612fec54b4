"""The forward pass in numba. BLAS would round an example differently in batches of different sizes."""

import numpy as np
from numba import njit

from churnwatch.models.edge.scaling import scale_columns

TILE = 4  # inputs, and outputs, that one pass over a block takes together
_BLOCK = 256  # examples whose activations stay in the processor's cache


@njit(cache=True)
def forward(
    columns: np.ndarray,
    knee: np.ndarray,
    centre: np.ndarray,
    gain: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """The last layer before its activation, from features. Both have a column for each example.

    The layers' `weights` and `biases` are stacked, padded with zeros to one size that TILE divides.
    """
    count, size = columns.shape[1], weights.shape[1]
    result = np.empty((widths[-1], count), np.float32)
    values, sums = np.zeros((size, _BLOCK), np.float32), np.zeros((size, _BLOCK), np.float32)
    for start in range(0, count, _BLOCK):
        scale_columns(columns, start, knee, centre, gain, values)
        for layer in range(len(widths) - 1):
            _affine(values, weights[layer], biases[layer], widths[layer], widths[layer + 1], sums)
            for unit in range(widths[layer + 1]):
                for row in range(_BLOCK):
                    values[unit, row] = sums[unit, row] if sums[unit, row] > 0 else 0
        for unit in range(widths[-1]):
            for row in range(min(_BLOCK, count - start)):
                result[unit, start + row] = sums[unit, row]
    return result


@njit(cache=True, fastmath={"contract"})
def _affine(
    values: np.ndarray, weight: np.ndarray, bias: np.ndarray, inputs: int, outputs: int, sums: np.ndarray
) -> None:
    for unit in range(0, outputs, 2):
        first, second = sums[unit], sums[unit + 1]
        for row in range(_BLOCK):
            first[row], second[row] = bias[unit], bias[unit + 1]
        for at in range(0, inputs, TILE):
            a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
            a1, b1, c1, d1 = (
                weight[at, unit],
                weight[at + 1, unit],
                weight[at + 2, unit],
                weight[at + 3, unit],
            )
            a2, b2, c2, d2 = (
                weight[at, unit + 1],
                weight[at + 1, unit + 1],
                weight[at + 2, unit + 1],
                weight[at + 3, unit + 1],
            )
            for row in range(_BLOCK):
                w, x, y, z = a[row], b[row], c[row], d[row]
                first[row] = first[row] + a1 * w + b1 * x + c1 * y + d1 * z
                second[row] = second[row] + a2 * w + b2 * x + c2 * y + d2 * z
