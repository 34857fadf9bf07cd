"""Boosting paths for the check loss, whose gradient depends only on the signs of the residuals.

A path runs in epochs. Each begins by picking the near rows, whose residuals are within a margin of zero.
Until the fit may have moved by that margin no other row can flip, so only near rows are updated; the rest
catch up when the epoch ends. The next step depends on nothing but the near rows' signs, so a pattern of
signs that recurs, as it does endlessly once a path has stalled, is looked up rather than scored again.
Every shortcut is exact: the learners chosen are those of the plain algorithm.
"""

from typing import NamedTuple

import numpy as np

from qsim.families.quantile import check_loss, negative_gradient
from qsim.fitters.boosting.arithmetic import LINE, accumulate, add_fit, first_largest, fit_of, part_of, score
from qsim.fitters.boosting.flips import Flips, Gradient, Influences, absorb, note_flip
from qsim.numerics.jit import inline, kernel, step
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import WIDTH, double, total
from qsim.numerics.runs import add_multiple, bits, clear, load, lowest_bit, store

MEMO_BITS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_EPOCH_OVERHEAD = 4_000  # in row updates
_WIDEN, _NARROW = 1.4, 0.8
_DAMP, _RECOVER = 0.5, 1.5
_LEAST_SHARE = 0.25  # much below it paths never stall, and tuning creeps on for minutes


class SignPath(NamedTuple):
    """One fold's path."""

    tau: float
    nu: float
    weights: Buffer
    scoring: Buffer
    smoothers: Buffer
    influences: Influences
    gradient: Gradient
    residuals: Buffer
    coefficients: Buffer
    margin: Buffer  # one number, which each epoch hands to the next
    damping: Buffer  # for each line, the share of nu that its last step took, with that step's sign; or empty


class Near(NamedTuple):
    rows: Buffer
    residuals: Buffer
    signs: Buffer  # a bit for each row whose residual is negative, WIDTH to an entry
    absorbed: Buffer  # the signs that the learners' state reflects


class Memo(NamedTuple):
    """The line that won, and its slope, under patterns of signs that this epoch has seen."""

    patterns: Buffer
    lines: Buffer
    slopes: Buffer


class Workspace(NamedTuple):
    """What the folds share."""

    learners: Buffer
    lines: int  # how many of the learners, from the first, are lines
    flips: Flips
    near: Near
    memo: Memo
    scores: Buffer
    fit: Buffer
    pending: Buffer  # the coefficients that this epoch has added
    reach: Buffer  # for each learner, how far its pending coefficients can have moved any row


@kernel
def advance(
    paths: Buffer, workspaces: Buffer, start: int, stops: Buffer, losses: Buffer, chosen: Buffer
) -> None:
    """Take each path from iteration `start` through `stops`, and write its loss at each."""
    for fold in range(len(paths)):
        iteration = start
        for index in range(len(stops)):
            while iteration < stops[index]:
                record = chosen[iteration - start :] if len(chosen) else chosen
                iteration += _run_epoch(paths[fold:], workspaces, stops[index] - iteration, record)
            losses[fold * len(stops) + index] = _loss(paths[fold])


@inline
def _loss(path: SignPath) -> float:
    loss = double(0.0)
    for start in range(0, len(path.residuals), WIDTH):
        loss += load(path.scoring, start) * check_loss(load(path.residuals, start), path.tau)
    return total(loss)


@step
def _run_epoch(paths: Buffer, workspaces: Buffer, most: int, chosen: Buffer) -> int:
    """Take between 1 and `most` steps on the first of `paths`, and return how many."""
    path, work = paths[0], workspaces[0]
    margin = path.margin[0]
    flipped, count = _survey(path, work, margin)
    near = _gather(path, work.near, count)
    for slot in range(len(work.memo.patterns)):
        work.memo.patterns[slot] = 0

    steps, winner, fit = 0, 0, work.fit
    drift = peak = 0.0
    previous = np.uint64(0)
    while steps < most and drift <= margin:
        pattern = _read_signs(near)
        if pattern != previous:
            winner, fit = _choose(path, work, near, pattern, flipped)
            flipped, previous = 0, pattern
        learner = work.learners[winner]
        length = path.nu * _damp(path.damping, winner, fit[0]) if winner < len(path.damping) else path.nu
        reach = learner.extent * accumulate(part_of(work.pending, learner), length, fit)
        drift += reach - work.reach[winner]
        work.reach[winner] = reach
        peak = max(peak, drift)
        add_fit(learner, fit, -length, near.rows, near.residuals[:count])
        if len(chosen):
            chosen[steps] = winner
        steps += 1

    # An epoch is cheapest when its near rows cost as much as catching up does.
    catching_up = _catch_up(path, work) * len(path.residuals) // 2 + _EPOCH_OVERHEAD
    path.margin[0] = peak * (_WIDEN if steps == most or steps * count < catching_up else _NARROW)
    return steps


@inline
def _damp(damping: Buffer, line: int, slope: float) -> float:
    """The share of nu for a line's step, which shrinks whenever the line turns back.

    With steps of fixed length, a line ends up throwing the same few rows from side to side. That keeps its
    score the highest for ever, and the path stalls long before the curves are fitted. Damping puts that off.
    """
    last = damping[line]
    share = max(_DAMP * abs(last), _LEAST_SHARE) if last * slope < 0 else min(_RECOVER * abs(last), 1.0)
    share = share if last else 1.0
    damping[line] = share if slope > 0 else -share
    return share


@inline
def _survey(path: SignPath, work: Workspace, margin: float) -> tuple[int, int]:
    """List the rows that have flipped unseen, and the near rows. Returns the count of each."""
    flipped = count = 0
    for start in range(0, len(path.residuals), WIDTH):
        residuals, weights = load(path.residuals, start), load(path.weights, start)
        gradient = weights * negative_gradient(residuals, path.tau)
        stale = bits(~(gradient == load(path.gradient.values, start)))
        while stale:
            flipped = _note(
                path, work, flipped, start + lowest_bit(stale), path.residuals[start + lowest_bit(stale)]
            )
            stale &= stale - 1
        close = bits((abs(residuals) <= margin) & (weights > 0))
        while close:
            work.near.rows[count] = start + lowest_bit(close)
            count += 1
            close &= close - 1
    return flipped, count


@inline
def _note(path: SignPath, work: Workspace, flipped: int, row: int, residual: float) -> int:
    value = path.weights[row] * (path.tau - 1 if residual < 0 else path.tau)
    return note_flip(work.flips, flipped, path.gradient, row, value)


@inline
def _gather(path: SignPath, room: Near, count: int) -> Near:
    groups = (count + WIDTH - 1) // WIDTH
    for position in range(groups * WIDTH):
        room.residuals[position] = path.residuals[room.rows[position]] if position < count else 0.0
    near = Near(room.rows[:count], room.residuals, room.signs[:groups], room.absorbed)
    _read_signs(near)
    for group in range(groups):
        near.absorbed[group] = near.signs[group]
    return near


@inline
def _read_signs(near: Near) -> np.uint64:
    """Store the signs of the near rows, and return a 64-bit hash of them that is never 0."""
    pattern = _GOLDEN
    for group in range(len(near.signs)):
        signs = bits(load(near.residuals, group * WIDTH) < 0)
        near.signs[group] = signs
        pattern = (pattern ^ (pattern >> np.uint64(32)) ^ np.uint64(signs)) * _GOLDEN
    return pattern | np.uint64(1)


@inline
def _choose(
    path: SignPath, work: Workspace, near: Near, pattern: np.uint64, flipped: int
) -> tuple[int, Buffer]:
    """The best learner under the present signs, and its coefficients."""
    memo, slot = work.memo, pattern >> np.uint64(64 - MEMO_BITS)
    if memo.patterns[slot] == pattern:
        work.fit[0] = memo.slopes[slot]
        return memo.lines[slot], work.fit[:1]

    for group in range(len(near.signs)):
        changed = near.signs[group] ^ near.absorbed[group]
        near.absorbed[group] = near.signs[group]
        while changed:
            position = group * WIDTH + lowest_bit(changed)
            flipped = _note(path, work, flipped, near.rows[position], near.residuals[position])
            changed &= changed - 1
    absorb(work.learners, path.smoothers, path.influences, work.flips, flipped, path.gradient)

    winner = _best_learner(path, work)
    learner = work.learners[winner]
    fit = fit_of(learner, path.smoothers[winner], path.gradient.state, work.fit)
    if learner.kind == LINE:
        memo.patterns[slot], memo.lines[slot], memo.slopes[slot] = pattern, winner, fit[0]
    return winner, fit


@inline
def _best_learner(path: SignPath, work: Workspace) -> int:
    sums, state = path.gradient.sums, path.gradient.state
    for start in range(0, work.lines, WIDTH):
        store(work.scores, start, load(state, start) * load(state, start))
    for index in range(work.lines, len(work.learners)):
        work.scores[index] = score(work.learners[index], path.smoothers[index], sums, state)
    return first_largest(work.scores)


@inline
def _catch_up(path: SignPath, work: Workspace) -> int:
    """Apply the pending coefficients to all rows. Returns the number of learners that had any."""
    moved = 0
    for index in range(len(work.learners)):
        if work.reach[index] != 0:
            learner = work.learners[index]
            rows = len(path.gradient.changes)
            add_fit(learner, part_of(work.pending, learner), -1.0, None, path.residuals[:rows])
            moved += 1
    add_multiple(path.coefficients, 1.0, work.pending)
    clear(work.pending)
    clear(work.reach)
    return moved
