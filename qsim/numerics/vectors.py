"""Vector arithmetic in lanes. The first vector gives the length."""

from qsim.numerics.jit import inline, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes, double


@inline
def clear(vector: Buffer) -> None:
    for index in range(len(vector)):
        vector[index] = 0


@inline
def copy(vector: Buffer, target: Buffer) -> None:
    for index in range(len(vector)):
        target[index] = vector[index]


@step
def dot(first: Buffer, second: Buffer) -> Lanes:
    """In four sums, which the processor can overlap."""
    a = b = c = d = double(0)
    whole = len(first) - len(first) % 4
    for index in range(0, whole, 4):
        a += first[index] * second[index]
        b += first[index + 1] * second[index + 1]
        c += first[index + 2] * second[index + 2]
        d += first[index + 3] * second[index + 3]
    for index in range(whole, len(first)):
        a += first[index] * second[index]
    return (a + b) + (c + d)


@inline
def sum_of(vector: Buffer) -> Lanes:
    total = double(0)
    for index in range(len(vector)):
        total += vector[index]
    return total


@inline
def add_multiple(vector: Buffer, multiple: Lanes, target: Buffer) -> None:
    for index in range(len(vector)):
        target[index] += multiple * vector[index]
