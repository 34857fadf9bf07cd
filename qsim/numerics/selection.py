"""Weighted order statistics without sorting."""

from qsim.numerics.jit import step
from qsim.numerics.lane_arrays import Buffer


@step
def select_smallest(rows: Buffer, keys: Buffer, weights: Buffer, needed: float) -> int:
    """Quickselect: move to the front of `rows` those with the smallest keys, until they weigh `needed`.

    Returns their count. The last of them has the largest key.
    """
    low, high = 0, len(rows) - 1
    while low < high:
        middle = (low + high) // 2
        rows[middle], rows[high] = rows[high], rows[middle]
        pivot, split, below = keys[rows[high]], low, 0.0
        for position in range(low, high):
            row = rows[position]
            # Ties go to each side in turn, or many equal keys would take quadratic time.
            if keys[row] < pivot or (keys[row] == pivot and position % 2):
                rows[position], rows[split] = rows[split], row
                below += weights[row]
                split += 1
        rows[split], rows[high] = rows[high], rows[split]
        if below >= needed and split > low:
            high = split - 1
        elif below + weights[rows[split]] >= needed or split == high:
            return split + 1
        else:
            low, needed = split + 1, needed - below - weights[rows[split]]
    return low + 1
