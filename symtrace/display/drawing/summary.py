"""What stands in for a drawing that nobody could read: where the nodes come from."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from symtrace.display.drawing.diagram import line_key
from symtrace.display.drawing.svg import escaped
from symtrace.display.drawing.wording import elided, quoted
from symtrace.display.wording import counted
from symtrace.ir.program import Node, walk
from symtrace.recorder import Line

_MAX_LINES, _MAX_OPS = 10, 4


def summary(nodes: Sequence[Node]) -> str:
    ops_at: defaultdict[Line, Counter[str]] = defaultdict(Counter)
    for (line, name), number in Counter((node.line, node.op.name) for node in walk(nodes)).items():
        ops_at[line][name] = number
    totals = Counter({line: ops.total() for line, ops in ops_at.items()})
    rows = []
    for line, number in totals.most_common(_MAX_LINES):
        ops = ", ".join(elided(name) for name, _ in ops_at[line].most_common(_MAX_OPS))
        rows.append(
            f'<tr data-lines="{line_key(line)}"><td>{number:,}</td>'
            f"<td><code>{escaped(elided(quoted(line), 90))}</code></td>"
            f"<td>{escaped(ops)}{', …' * (len(ops_at[line]) > _MAX_OPS)}</td></tr>"
        )
    return (
        f'<p class="st-drawing-note">{counted(totals.total(), "node")} from {counted(len(totals), "line")} '
        "are too many to draw. These lines made the most.</p>"
        '<table class="st-busiest"><tr><th>nodes</th><th>line</th><th>ops</th></tr>'
        f"{''.join(rows)}</table>"
    )
