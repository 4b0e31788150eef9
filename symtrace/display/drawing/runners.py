"""Which nodes the generated code runs as machine code, and as which piece of it."""

from collections.abc import Sequence

from symtrace.backends.sites import Runner, Site
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Value, walk


def compiled_sites(program: Program, sites: Sequence[Site]) -> dict[Node, Site]:
    """For each fused node, the first kernel that does its work. For a loop that compiles whole, its own."""
    found: dict[object, Site] = {}
    for site in sites:
        if site.runner is Runner.KERNEL or (site.runner is Runner.LOOP and site.nodes[0].op.repeats):
            for node in site.nodes if site.runner is Runner.KERNEL else site.nodes[:1]:
                found.setdefault(_identity(node), site)
    called = {_identity(site.nodes[0]) for site in sites if site.runner is Runner.LIBRARY}
    compiled: dict[Node, Site] = {}
    read_in: dict[Value, Site] = {}
    for node in reversed(list(walk(program.nodes))):
        # A view that is never made is index arithmetic in the kernel that reads it.
        is_view = (
            node.aliasing is Aliasing.VIEW and type(node.results) is Value and _identity(node) not in called
        )
        if (own := read_in.get(node.results) if is_view else found.get(_identity(node))) is not None:
            compiled[node] = own
            read_in.update(dict.fromkeys(node.reads() if own.runner is Runner.KERNEL else (), own))
    return compiled


def _identity(node: Node) -> object:
    """Passes split a call into pieces, and copy a node that has regions, but keep what it makes."""
    while node.origin is not None:
        node = node.origin
    return (node.line, *node.regions[0].parameters, *node.defines()) if node.regions else node
