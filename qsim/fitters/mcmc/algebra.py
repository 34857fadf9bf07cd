"""The linear algebra of a block's step, each operation by the routine that suits the block."""

from qsim.fitters.mcmc.curve import apply_curve, gather_curve
from qsim.fitters.mcmc.general import (
    apply_general,
    factorise_general,
    gather_general,
    multiply_general,
)
from qsim.fitters.mcmc.line import apply_line, gather_line
from qsim.fitters.mcmc.state import Block, Work
from qsim.numerics.band import (
    BAND,
    factorise_band,
    multiply_band,
    solve_lower_band,
    solve_upper_band,
    trace_band,
)
from qsim.numerics.cholesky import solve_lower, solve_upper
from qsim.numerics.jit import inline
from qsim.numerics.lane_arrays import Buffer
from qsim.numerics.lanes import Lanes
from qsim.numerics.vectors import sum_of


@inline
def _is_curve(block: Block) -> bool:
    return len(block.curve.interval) > 0


@inline
def gather(block: Block, rows: Buffer, work: Work) -> Lanes:
    """Sum G and the gradient over the rows, and return G's trace."""
    gradient = work.gradient[: block.size]
    if _is_curve(block):
        gather_curve(block.curve, rows, work.curve, gradient)
        return trace_band(work.curve.gram[: BAND * block.size])
    if len(block.general.line):
        gather_line(block.general.line, rows, work.gram, gradient)
    else:
        gather_general(block.general, rows, work.gram, gradient)
    return sum_of(work.gram[: block.size])


@inline
def factorise_precision(block: Block, floor: Lanes, work: Work) -> None:
    """`G + K / v = L L'`."""
    if _is_curve(block):
        factorise_band(work.curve.gram, block.curve.penalty, work.inverse_variances[0], floor, work.factor)
    else:
        factorise_general(block.general, work.gram, work.inverse_variances, floor, work.factor)


@inline
def whiten(block: Block, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L) @ vector`."""
    if _is_curve(block):
        solve_lower_band(factor, vector[: block.size])
    else:
        solve_lower(block.general.pattern, factor, vector)


@inline
def unwhiten(block: Block, factor: Buffer, vector: Buffer) -> None:
    """Replace `vector` by `inverse(L.T) @ vector`."""
    if _is_curve(block):
        solve_upper_band(factor, vector[: block.size])
    else:
        solve_upper(block.general.pattern, factor, vector)


@inline
def multiply(block: Block, index: int, own: Buffer, penalised: Buffer, work: Work) -> None:
    """Multiply a part's coefficients by K into `penalised`, and by G into `work.fitted`."""
    fitted = work.fitted[: block.size]
    if _is_curve(block):
        multiply_band(block.curve.penalty, own, penalised)
        multiply_band(work.curve.gram[: BAND * block.size], own, fitted)
    else:
        multiply_general(block.general.parts[index], work.gram, own, penalised, fitted)


@inline
def apply_change(block: Block, rows: Buffer, work: Work) -> None:
    """Take `Z @ work.change` from the residuals."""
    if _is_curve(block):
        apply_curve(block.curve, work.change[: block.size], rows, work.curve.cubics)
    elif len(block.general.line):
        apply_line(block.general.line, work.change, rows)
    else:
        apply_general(block.general, work.change, rows)
