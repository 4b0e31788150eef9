"""Chooses how many threads run a phase, and how they are grouped. Any choice gives a right result."""

from collections.abc import Mapping
from typing import NamedTuple

from symtrace.backends.cuda.kernels.schedule import BUSY, MAX_TEAM
from symtrace.backends.cuda.kernels.source import Phase
from symtrace.loops.ir.expressions import Expr
from symtrace.loops.ir.layouts import evaluated

_WARP = 32
_BLOCK = 256
_MAX_BLOCKS = 1 << 20
_SHARED_BYTES = 32 * 1024  # Every GPU gives a block 48 KiB, and reductions take 2.
_SPILLED_BYTES = 1 << 27


class Grid(NamedTuple):
    """The teams' locals take `shared_bytes` in each block, or `spilled_bytes` of global memory in all."""

    blocks: int
    team: int
    teams_per_block: int
    shared_bytes: int = 0
    spilled_bytes: int = 0


def choose_grid(phase: Phase, local_bytes: int, sizes: Mapping[Expr, int]) -> Grid:
    iterations = evaluated(phase.iterations, sizes)
    longest = max((evaluated(length, sizes) for length in phase.shared_loops), default=1)
    team = _team_size(iterations, longest, phase.runs_across)
    teams = max(min(_BLOCK // team, iterations), 1) if team <= _WARP else 1
    room = -(-local_bytes // 8) * 8
    if room and teams * room > _SHARED_BYTES >= max(_WARP // team, 1) * room:
        teams = _SHARED_BYTES // room
    batch = phase.batch if iterations >= phase.batch * BUSY else 1
    blocks = min(-(-iterations // (teams * batch)), _MAX_BLOCKS)
    block_bytes = teams * room
    if block_bytes <= _SHARED_BYTES:
        return Grid(blocks, team, teams, shared_bytes=block_bytes)
    blocks = min(blocks, max(_SPILLED_BYTES // block_bytes, 1))
    return Grid(blocks, team, teams, spilled_bytes=blocks * block_bytes)


def _team_size(teams: int, iterations: int, runs_across: bool) -> int:
    """A few iterations for each thread repay joining their results, unless the GPU would be idle."""
    size = 1
    while size < min(iterations, MAX_TEAM):
        repays = not runs_across and iterations >= size * (8 if size < _WARP else 16)
        if not repays and teams * size >= BUSY // (4 if runs_across else 1):
            break
        size *= 2
    return size
