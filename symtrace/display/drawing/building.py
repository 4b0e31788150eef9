"""Turns a block of nodes into a diagram."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from symtrace.backends.sites import Runner, Site
from symtrace.core import effects
from symtrace.display.drawing.diagram import Box, Diagram, Frame
from symtrace.display.drawing.folding import Fold, count, fold, room_for_each_region
from symtrace.display.drawing.origins import Origins
from symtrace.display.drawing.wiring import Wiring, variables_in
from symtrace.display.drawing.wording import Wording, elided
from symtrace.display.marks import label
from symtrace.display.wording import is_routine, place_text
from symtrace.ir.program import Node, Program, UserCall, Value, walk
from symtrace.ir.trees import leaves
from symtrace.recorder import Line

ROOM = 36  # boxes in one drawing, beyond which nodes are folded
MAX_FIGURES = 24
_MAX_UNFOLDED = 120
_MAX_APART = 3  # inputs or guards with the same place, beyond which they share a box
_MAX_GUARD_BOXES = 12
_REGION_NAMES = {
    "cond": ("if true", "if false"),
    "try": ("body", "if it raises"),
    "while_loop": ("test", "body"),
}


class Inside(NamedTuple):
    """What a folded box holds: one call of a function, or else the nodes of some lines."""

    number: int
    nodes: list[Node]
    room: int
    call: UserCall | None


@dataclass
class Subject:
    """What all the drawings of one program share."""

    program: Program
    origins: Origins
    wording: Wording
    compiled: dict[Node, Site]
    is_planned: bool  # whether it is known what is compiled
    insides: dict[Hashable, Inside] = field(default_factory=dict)  # of the folds so far, in order

    def figure_for(self, part: Fold, around: Sequence[Node]) -> int | None:
        """The number of the figure that opens it. A function is drawn once, as its first folded call ran."""
        called = part.calls[0] if part.is_call else None
        nodes = called.nodes if called else part.nodes
        is_all = not called and len(nodes) == len(around)  # Folding it again would give the same box.
        key = called.function() if called else (nodes[0], len(nodes))
        if key not in self.insides:
            if len(self.insides) == MAX_FIGURES or (is_all and count(nodes) > _MAX_UNFOLDED):
                return None
            room = _MAX_UNFOLDED if is_all else ROOM
            self.insides[key] = Inside(len(self.insides) + 1, nodes, room, called.call if called else None)
        return self.insides[key].number


class Builder:
    """Builds one diagram."""

    def __init__(self, subject: Subject) -> None:
        self._program, self._origins, self._wording = subject.program, subject.origins, subject.wording
        self._subject, self._compiled = subject, subject.compiled
        self._whole = Frame("whole", "")
        self._wiring = Wiring(subject.wording.type_text)
        self._unplaced_guards: list[tuple[Box, Frame, list[int]]] = []
        self._names: Mapping[Value, str] = {}

    def of_program(self) -> Diagram:
        program = self._program
        self._add_block(program.nodes, self._whole, ROOM)
        self._add_result(leaves(program.result))
        loose = self._notable(self._origins.elsewhere)
        arguments = [value for value, path in program.inputs.items() if path in program.parameters]
        self._add_inputs([*arguments, *self._subjects(loose)])
        self._add_guards(loose)
        return Diagram(self._whole, self._wiring.links())

    def of_inside(self, inside: Inside, results: Sequence[Any]) -> Diagram:
        call = inside.call or inside.nodes[0].call
        self._names = call.parameters if call else {}
        self._add_block(inside.nodes, self._whole, inside.room)
        self._add_result(results)
        self._add_inputs([])
        self._add_guards([])
        return Diagram(self._whole, self._wiring.links())

    def _notable(self, guards: Iterable[int]) -> list[int]:
        return [index for index in guards if not is_routine(self._program.guards[index])]

    def _subjects(self, guards: Iterable[int]) -> list[Any]:
        return [item for index in guards for item in self._origins.subjects(self._program.guards[index])]

    def _add_block(self, nodes: Sequence[Node], frame: Frame, room: int) -> None:
        parts = fold(nodes, room)
        fused: dict[Site, Frame] = {}
        boxes: dict[Node, Box] = {}
        for part in parts:
            if isinstance(part, Fold):
                boxes |= dict.fromkeys(part.nodes, self._add_fold(part, frame, nodes))
            elif not part.regions:
                site = self._compiled.get(part)
                if site is not None and site not in fused:
                    fused[site] = Frame("fused", label(site))
                    frame.frames.append(fused[site])
                boxes[part] = self._add_node(part, frame if site is None else fused[site], frame)
        for node in nodes:  # in their own order, which folding by line does not keep
            if node in boxes:
                self._wiring.add_node(node, boxes[node], self._uses(node))
            else:
                self._add_regions(node, frame, room_for_each_region(parts, room))

    def _uses(self, node: Node) -> list[Any]:
        """An input's sizes are named wherever they are used, so only a guard is linked to them."""
        used = variables_in(node.operands())
        if node.guard is not None:
            return list(map(self._origins.owner, used))
        return [item for item in used if type(item) is Value or self._origins.owner(item) is item]

    def _add_node(self, node: Node, frame: Frame, frame_of_guards: Frame) -> Box:
        box = self._wording.node_box(node)
        box.guards += self._origins.at_node.get(node, ())
        box.callers = node.callers()
        frame.boxes.append(box)
        if guards := [i for i in self._notable(box.guards) if self._program.guards[i] is not node.guard]:
            self._unplaced_guards.append((box, frame_of_guards, guards))
        return box

    def _add_fold(self, part: Fold, frame: Frame, around: Sequence[Node]) -> Box:
        inside = list(walk(part.nodes))
        guards = [index for node in inside for index in self._origins.at_node.get(node, ())]
        sites = {self._compiled[node] for node in inside if node in self._compiled}
        runners = Counter(
            runner for runner, _ in {(s.runner, s.name if s.runner is Runner.LOOP else s) for s in sites}
        )
        box = self._wording.fold_box(part, len(self._notable(guards)), runners)
        box.callers = [
            line for node in {node.call: node for node in inside}.values() for line in node.callers()
        ]
        lines = set(box.lines)
        box.guards = guards + [i for i in self._origins.elsewhere if self._program.guards[i].line in lines]
        frame.boxes.append(box)
        box.opens = self._subject.figure_for(part, around)
        return box

    def _add_regions(self, node: Node, around: Frame, room: int) -> None:
        """The node's own box comes last in its frame: it gathers what the regions give."""
        site, place = self._compiled.get(node), elided(place_text(node.line), 24)
        what = (
            label(site)
            if site
            else "loop in Python"
            if node.op.repeats and self._subject.is_planned
            else node.op.name
        )
        outer = Frame("compiled" if site else "region", f"{what}, {place}")
        around.frames.append(outer)
        box = self._add_node(node, outer, around)
        names = _REGION_NAMES.get(node.op.name, ())
        arguments = leaves(node.args)
        passed = min(len(arguments), *(len(region.parameters) for region in node.regions))
        passed -= node.op is effects.FORI_LOOP and passed > 0  # the index is no argument
        for number, region in enumerate(node.regions):
            frame = outer
            if len(node.regions) > 1:
                frame = Frame("region", names[number] if number < len(names) else f"region {number + 1}")
                outer.frames.append(frame)
            starts = dict(zip(region.parameters[::-1], arguments[::-1][:passed], strict=False))
            for group in _groups(variables_in(region.parameters), 2 * _MAX_APART):
                frame.boxes.append(given := self._wording.input_box(group, {}))
                given.lines.append(node.line)
                self._wiring.use(variables_in([starts.get(item) for item in group]), given)
                self._wiring.give([*group, *(s for s, (v, _) in region.sizes.items() if v in group)], given)
            self._add_block(region.nodes, frame, room)
            last = box
            if not frame.boxes and not frame.frames:
                frame.boxes.append(last := Box("op", "pass", [], "computes nothing", [node.line]))
                self._wiring.join("data", last, box)
            self._wiring.use(variables_in(region.results), last)
        self._wiring.add_node(node, box, variables_in(arguments[: len(arguments) - passed]), reads=[])

    def _add_result(self, results: Sequence[Any]) -> None:
        box = Box("result", "result", [], "what is returned")
        used = list(map(self._origins.owner, variables_in(results)))
        if used or not (self._whole.boxes or self._whole.frames):
            self._whole.boxes.append(box)
            self._wiring.use(used, box)

    def _add_inputs(self, also: Sequence[Any]) -> None:
        readers = {**{item: {} for item in also}, **self._wiring.wanted}
        by_readers: defaultdict[frozenset[Box], list[Any]] = defaultdict(list)
        for item, its_readers in readers.items():
            by_readers[frozenset(its_readers)].append(item)
        for boxes, items in by_readers.items():
            # Arrays that flow in are told apart from the many weights that come with them.
            held = [item for item in items if self._is_held(item)]
            flowing = [item for item in items if not self._is_held(item)]
            only_folds_read = all(box.kind == "fold" for box in boxes)
            for group in (*_groups(flowing), *_groups(held, 1 if only_folds_read else _MAX_APART)):
                box = self._wording.input_box(group, self._names)
                box.guards += [index for item in group for index in self._origins.at_input.get(item, ())]
                self._whole.boxes.append(box)
                self._wiring.supply(group, box)

    def _is_held(self, item: Any) -> bool:
        path = self._program.inputs.get(item) or self._program.symbols.get(item)
        return path is not None and path not in self._program.parameters

    def _add_guards(self, loose: list[int]) -> None:
        computing = [box for frame in self._whole.nested() for box in frame.boxes if box.lines]
        by_line = defaultdict(list)
        for index in loose:
            by_line[self._program.guards[index].line].append(index)
        for guards in by_line.values() if len(by_line) <= _MAX_GUARD_BOXES else [loose]:
            for group in _groups(guards):
                box = self._add_guard(group, self._whole)
                if subjects := self._subjects(group):
                    self._wiring.check(subjects, box)
                elif decided := _first_from(box.lines[0], computing):
                    self._wiring.join("check", box, decided)
        for origin, frame, guards in self._unplaced_guards:
            for group in _groups(guards, 2 if len(self._unplaced_guards) <= _MAX_APART else 1):
                self._wiring.join("check", self._add_guard(group, frame), origin)

    def _add_guard(self, guards: list[int], frame: Frame) -> Box:
        box = self._wording.guard_box([self._program.guards[index] for index in guards])
        box.guards = guards
        frame.boxes.append(box)
        return box


def _first_from(start: Line, boxes: Sequence[Box]) -> Box | None:
    """The box with the line `start`, or with the nearest line after it."""
    after = [
        (line.lineno, box)
        for box in boxes
        for line in dict.fromkeys(box.lines)
        if line.filename == start.filename and line.lineno >= start.lineno
    ]
    return min(after, key=itemgetter(0))[1] if after else None


def _groups(items: list[Any], most_apart: int = _MAX_APART) -> list[list[Any]]:
    return [items] if len(items) > most_apart else [[item] for item in items]
