"""The move that a path of the check loss makes under each pattern of signs that it has seen lately."""

from typing import NamedTuple

import numpy as np

from qsim.fitters.boosting.learners import Learners
from qsim.numerics.jit import inline
from qsim.numerics.lane_arrays import Buffer, numbers_of, records_of
from qsim.numerics.lanes import WIDTH
from qsim.numerics.runs import padded_length, zeros

_SLOT_BITS = 8
_LARGEST_MOVES = 8  # how many of the largest possible size fit; a usual one is a hundredth of that size


class Move(NamedTuple):
    winner: int
    fit: Buffer  # the winner's coefficients
    fitted: Buffer  # their values on the rows whose signs make up the pattern


class Memo(NamedTuple):
    """A hash table, in which a new pattern displaces the one that had its slot."""

    patterns: Buffer  # a hash of each, or 0 in an empty slot
    moves: Buffer
    numbers: Buffer  # what the moves' buffers are parts of
    used: Buffer  # one count: how many of those are taken


def empty_memo(learners: Learners) -> Memo:
    slots, nothing = 2**_SLOT_BITS, zeros(0)
    return Memo(
        patterns=numbers_of(np.zeros(slots), np.uint64),
        moves=records_of([Move(0, nothing, nothing)] * slots),
        numbers=zeros(_LARGEST_MOVES * (learners.size + padded_length(learners.rows))),
        used=numbers_of([0], np.int64),
    )


@inline
def _slot(pattern: np.uint64) -> np.uint64:
    return pattern >> np.uint64(64 - _SLOT_BITS)


@inline
def has(memo: Memo, pattern: np.uint64) -> bool:
    return memo.patterns[_slot(pattern)] == pattern


@inline
def recall(memo: Memo, pattern: np.uint64) -> Move:
    return memo.moves[_slot(pattern)]


@inline
def forget(memo: Memo) -> None:
    memo.used[0] = 0
    for slot in range(len(memo.patterns)):
        memo.patterns[slot] = 0


@inline
def reserve(memo: Memo, pattern: np.uint64, winner: int, coefficients: int, rows: int) -> Move:
    """Enter a move, for the caller to fill in. `rows` is whole lanes."""
    size = rows + max(coefficients, WIDTH)
    if memo.used[0] + size > len(memo.numbers):
        forget(memo)
    room = memo.numbers[memo.used[0] :]
    memo.used[0] += size
    move = Move(winner, room[rows : rows + coefficients], room[:rows])
    memo.patterns[_slot(pattern)], memo.moves[_slot(pattern)] = pattern, move
    return move
