"""Writes the function that checks a program's guards and then runs it."""

import contextlib
import functools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.backends.array_boundary import Border
from symtrace.backends.python.entry import Entry
from symtrace.backends.python.source_map import CAUGHT, home_of, show_users_frames
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Writer
from symtrace.backends.sites import Site
from symtrace.core import effects
from symtrace.ir.program import Node, Program, Value, before_effects, buffers_written, walk
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.runtime import outcomes
from symtrace.runtime.journal import Journal
from symtrace.transforms.undo_log import top_level_blocks


@dataclass(frozen=True)
class Replay:
    """`function` takes one argument for each of the program's parameters.

    It returns the result, or a `runtime.Miss` if a guard failed, and then nothing has happened.
    """

    function: Callable[..., Any]
    source: str
    border: Border | None = None
    sites: Sequence[Site] = ()
    successor: "Callable[[], Replay | None] | None" = None  # see `Target.successor`


def write_replay(program: Program, border: Border | None = None, target: Target | None = None) -> Replay:
    """For a program that has been through the pipeline."""
    w, entry = _begin(program, border, target or Target())
    with w.block(f"def replay({entry.name_parameters(w)}):"):
        entry.write_guards(w)
        with w.target.around_body(w, entry):
            _write_body(w, entry)
    return _finish(w, program)


def write_dry_run(program: Program, border: Border | None) -> Replay:
    """One that stops after the last guard, and takes everything back. It returns a Miss or None."""
    w, entry = _begin(program, border, Target())
    with w.block(f"def replay({entry.name_parameters(w)}):"):
        entry.write_guards(w)
        _write_tentative(w, entry, top_level_blocks(program)[0].nodes, set(), keep=False)
    return _finish(w, program)


def _begin(program: Program, border: Border | None, target: Target) -> tuple[Writer, Entry]:
    entry = Entry(program, border)
    w = Writer(target, entry, home_of(walk(program.nodes), program.line))
    kept = {buffer for value in program.escaping_values() for buffer in value.buffers}
    constants = (node.results for node in walk(program.nodes) if node.op is CONSTANT)
    w.private = {buffer for value in constants for buffer in value.buffers} - entry.written - kept
    w.before_effects = before_effects(program.nodes)
    return w, entry


def _finish(w: Writer, program: Program) -> Replay:
    function = w.function("replay", f"<replay of {program.name}>", program.nodes)
    listings = (textwrap.indent(text, "# ") + "\n" for text in w.target.listings())
    source = "\n".join([w.text(), *listings])
    return Replay(function, source, w.outside.border, list(w.sites), w.target.successor)


def _write_body(w: Writer, entry: Entry) -> None:
    program = entry.program
    tentative, rest = top_level_blocks(program)
    catches = any(node.details.handler for node in walk(program.nodes))
    token = catches and w.assign("token", f"{w.refer(CAUGHT, 'caught')}.set({{}})")
    with w.block("try:"), _joining_forks(w, program, is_first=True):
        if tentative.nodes:
            _write_tentative(w, entry, *tentative)
        elif written := entry.written_inputs(w):
            w.line(f"{w.at_border('note_writes')}({written})")
        w.write_block(*rest)
        entry.write_refresh(w)
        with w.releasing():
            w.line(f"return {w.operand(program.result)}")
    if any(node.details.verify for node in w.before_effects):
        with w.block(f"except {w.refer(outcomes.Rejected)} as rejected:"):
            w.line("return rejected.miss")
    with w.block("except Exception as error:"):
        entry.write_refresh(w)
        w.line(f"{w.refer(show_users_frames)}(error, {w.refer(program.name)}, {w.refer(program.line)})")
        w.line("raise")
    if token:
        w.line(f"finally: {w.refer(CAUGHT)}.reset({token})")


def _joining_forks(w: Writer, program: Program, is_first: bool) -> contextlib.AbstractContextManager[None]:
    if not any(node.op is effects.FORK for node in walk(program.nodes)):
        return contextlib.nullcontext()
    first = f"{w.refer(w.target.forks_type)}() as {w.forks}" if is_first else w.forks
    return w.block(f"with {first}, {w.forks}:")


def _write_tentative(
    w: Writer, entry: Entry, nodes: Sequence[Node], needed_later: set[Value], keep: bool = True
) -> None:
    """The nodes up to the last guard, which note their effects in a journal."""
    journal = w.assign("journal", f"{w.refer(Journal)}()")

    def undo() -> None:
        """It runs twice, so that Ctrl-C cannot leave it half done."""
        w.line(f"try: {journal}.undo()")
        w.line(f"finally: {journal}.undo()")

    end = functools.partial(w.line, f"{journal}.commit()") if keep else undo
    if entry.border is not None and not entry.border.admits_to_numpy:  # The program has no saves of elements.
        written = buffers_written(nodes)
        for value in entry.program.inputs:
            if not written.isdisjoint(value.buffers):
                w.line(f"{journal}.undos.append({w.at_border('save')}({value.name}))")
    if own := entry.written_inputs(w):
        w.line(
            f"{journal}.deferred.append({w.refer(functools.partial)}({w.at_border('note_writes')}, {own}))"
        )
    w.journal = journal
    with w.block("try:"), _joining_forks(w, entry.program, is_first=not keep):
        w.write_block(nodes, needed_later)
    w.journal = None
    with w.block(f"except {w.refer(outcomes.Rejected)} as rejected:"):
        undo()
        w.line("return rejected.miss")
    handled = [node.guard for node in walk(nodes) if node.op is effects.NO_ERROR]
    if handled:
        with w.block("except Exception as error:"):
            undo()
            rejected, guard = w.refer(outcomes.Rejected), w.refer(handled[0])
            w.line(f"return {rejected}({guard}, {{'error': error.with_traceback(None)}}).miss")
    with w.block("except BaseException:"):
        # No replay can run the function's handlers for Ctrl-C, so it is as if that came before the call.
        (undo if handled else end)()
        w.line("raise")
    end()
