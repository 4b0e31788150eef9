"""What a trace knows of the objects that it has met or made, and the guards that keep it true."""

import collections
import dataclasses
import itertools
import types
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.recording.cleanups import Cleanups
from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.recording.watch import Watch
from symtrace.capture.state.births import Births
from symtrace.capture.state.dicts import OutsideDict
from symtrace.capture.state.forms import Choice
from symtrace.capture.state.mirrors import Mirror
from symtrace.capture.state.namespaces import Namespaces
from symtrace.capture.state.outside import ABSENT, Mode, Outside
from symtrace.capture.state.region_copies import Doubles, Origins
from symtrace.capture.state.sentinels import Sentinels
from symtrace.capture.state.stored import Stored
from symtrace.classes import is_standard
from symtrace.core.effects import contents_of
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Value
from symtrace.recorder import refuse, user_line
from symtrace.symbolic.guards import Guard, GuardKind
from symtrace.symbolic.scalars import Sym

_OF_ARGUMENTS = (Mode.ARGUMENT, Mode.PINNED)


class Ledger:
    """`State` adds the loading of values from outside."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.env = tracer, tracer.env
        self.watch = Watch(self._guard_fields, tracer.budget)
        self.cleanups, self.doubles, self.sentinels = Cleanups(), Doubles(), Sentinels()
        self.namespaces, self.origins = Namespaces(), Origins()
        self.outside: dict[int, Outside] = {}  # by the id of what is held
        self.unique: dict[int, Any] = {}  # objects that are guarded by identity
        self.mirrors: dict[int, Mirror] = {}
        self.made: dict[int, Any] = {}  # instances that the trace made
        self.opened: set[int] = set()  # of those, the ones whose __dict__ traced code has been given
        self.exported: dict[int, Any] = {}  # of those, the ones that replay makes too
        self.stored = Stored()
        self.births = Births()
        self.snapshots: list[Any] = []  # of what is older than each open region
        self.last_generator: tuple[Any, Any, Any] = ABSENT, None, None  # with its function and its iterator
        self.item_types: dict[int, Any] = {}  # of the real lists that are items of run-time ones
        self.outdated: list[int] = []  # the numbers of the item types that have widened after a read
        self.inner_lists = 0  # at how many places in the items of lists from outside there are lists
        self.stored_into: dict[int, Outside] = {}  # the objects in `stored`, by the id of their __dict__
        self.rebuilt: dict[int, Outside] = {}  # tuples and methods, which are made anew for each path
        self.changed_headers: list[tuple[Any, Value]] = []  # arrays given a shape or flags, as they were
        self.identity_matters = False  # for containers and cells: one is changed, or compared by `is`
        self.has_foreign_arrays = False
        self.has_regions = False  # tuples and NumPy scalars come out of one with another identity
        self.unrepeatable_steps = 0  # those after which `call_cache.py` may not reuse the calls in progress
        self._originals: dict[int, Outside] = {}
        self._roots: dict[int, Path] = {}
        self._checked: set[tuple[Any, ...]] = set()
        self._users_classes: dict[type, bool] = {}
        self._guarded_classes: set[type] = set()

    def guard(
        self, check: Check, mode: Mode = Mode.STATE, reason: str | None = None, kind: GuardKind | None = None
    ) -> None:
        identity = check.template, *[o if type(o) is str else id(o) for o in check.operands]
        if identity not in self._checked:
            self._checked.add(identity)
            self.guard_new(check, mode, reason, kind)

    def guard_new(
        self, check: Check, mode: Mode, reason: str | None = None, kind: GuardKind | None = None
    ) -> None:
        """For a check that cannot have been made before."""
        is_argument = mode in _OF_ARGUMENTS
        kind = kind or ("input" if is_argument else "state")
        self.env.add_guard(
            Guard(kind, check, user_line(), reason or ("argument" if is_argument else "captured"))
        )

    def is_users(self, cls: type) -> bool:
        if cls not in self._users_classes:
            self._users_classes[cls] = kinds.is_users_class(cls)
        return self._users_classes[cls]

    def made_instance(self, instance: Any) -> Any:
        self.made[id(instance)] = instance
        self.births.note(instance)
        self._notice(type(instance))
        return instance

    def _notice(self, cls: type) -> None:
        if self.is_users(cls) and self.watch.notice(cls):
            self.guard_class(cls)

    def may_be_edited(self, cls: type) -> bool:
        return self.is_users(cls) and not is_standard(cls)

    def guard_class(self, cls: type) -> None:
        """What the trace does not find in a class or its bases stays absent."""
        self.guard_bases(cls)
        for base in cls.__mro__:
            if base not in self._guarded_classes and self.may_be_edited(base):
                self._guarded_classes.add(base)
                self.guard(checks.gains_no_member(base))

    def guard_member(self, cls: type, name: str, in_subclasses: bool = False) -> None:
        """Guards that the class attribute does not become a descriptor, which a later guard would run.

        With `in_subclasses`, the classes that could come to hide it are covered too.
        """
        for base in cls.__mro__:
            is_here = name in base.__dict__
            if (is_here or in_subclasses) and self.may_be_edited(base):
                self.guard(checks.gains_no_descriptor(base, name))
            if is_here:
                break

    def guard_unregistered(self, cls: type, abstract: type) -> None:
        """`register` can add a class to those of an abstract one, and nothing takes it away."""
        if self.may_be_edited(cls) and not issubclass(cls, abstract):
            self.guard(checks.stays_unregistered(cls, abstract))

    def guard_bases(self, cls: type) -> None:
        if len(cls.__mro__) > 2 and self.may_be_edited(cls):  # Python lets no class leave `object` itself
            self.guard(checks.keeps_its_bases(cls))

    def _guard_fields(self, instance: Any) -> bool:
        """Pin a dataclass's fields, so that uninstrumented code may read them. False if that cannot be."""

        def is_pinned(held: Any, real: Any) -> bool:
            if type(held) is tuple is type(real):
                return len(held) == len(real) and all(map(is_pinned, held, real))
            return held is real or (isinstance(held, Sym) and checks.same_constant(held.pin("field"), real))

        is_made = id(instance) in self.made
        if not (is_made or id(instance) in self.outside) or not dataclasses.is_dataclass(instance):
            return True
        names = [field.name for field in dataclasses.fields(instance) if field.compare or field.hash]
        if is_made:
            return all(type(getattr(instance, name, None)) is not Choice for name in names)
        return all(is_pinned(self.tracer.call(getattr, instance, n), getattr(instance, n)) for n in names)

    def may_have_carried(self) -> bool:
        """Whether a tuple or a NumPy scalar may have passed through a region, and so lost its identity."""
        plan = self.tracer.plan
        return bool(self.has_regions or plan.made or plan.nesting or plan.walked)

    def has_loaded(self, original: Any) -> bool:
        return id(original) in self._originals

    def held_for(self, original: Any) -> Any:
        return self._originals[id(original)].held

    def root(self, value: Any, label: str) -> Path:
        """The path of an object that the graph holds on to."""
        if id(value) not in self._roots:
            self._roots[id(value)] = path = Path.object(value, label)
            self.tracer.evaluator.examples[path] = value
        return self._roots[id(value)]

    def _remember(self, original: Any, held: Any, path: Path, mode: Mode, group: Any = None) -> Any:
        self.outside[id(held)] = self._originals[id(original)] = Outside(path, original, held, mode, group)
        self.tracer.evaluator.examples[path] = original
        self._notice(type(original))
        return held

    def _note_rebuilt(self, original: Any, held: Any, path: Path, mode: Mode) -> Any:
        self.rebuilt[id(held)] = Outside(path, original, held, mode)
        return held

    def mirror(self, held: Any, operand: Any) -> None:
        self.mirrors[id(held)] = Mirror(operand, held, *contents_of(held))
        for snapshot in self.snapshots if type(operand) is Path else ():
            snapshot.add([held])

    def freeze(self, held: Any, problem: str, remedy: str) -> None:
        """A change to this container could not be replayed, and will be refused."""
        self.mirrors[id(held)] = Mirror(None, held, *contents_of(held), (problem, remedy))

    def freeze_dict_of(self, instance: Any) -> None:
        """Nodes can name an instance that the trace made and stored, but not its __dict__."""
        if type(instance).__dictoffset__:
            problem = "the __dict__ of a new object is changed after the object was stored"
            self.freeze(object.__getattribute__(instance, "__dict__"), problem, "Assign to its attributes.")

    def synchronize(self, *containers: Any) -> None:
        for container in containers:
            self.doubles.check(container)
            if id(container) in self.mirrors and self.mirrors[id(container)].synchronize():
                self.identity_matters = True
                if id(container) in self.item_types:
                    self.item_types[id(container)].root.forget()

    def needs_identities(self) -> bool:
        held = (found.held for found in self.outside.values())
        return self.identity_matters or any(isinstance(one, LazyList) and one.appended for one in held)

    def guard_identities(self) -> None:
        """Objects that were distinct must stay so, or a store to one or a test of identity would differ."""
        groups: dict[Any, dict[Path, None]] = collections.defaultdict(dict)
        changed = self.needs_identities()
        for found in self.outside.values():
            by_contents = isinstance(found.original, (*kinds.CONTAINERS, types.CellType))
            if found.group is not None and (changed or not by_contents):
                groups[found.group][found.path] = None
        for paths in groups.values():
            if len(paths) > 1:
                self.guard(checks.all_distinct(list(paths)), kind="alias", reason="distinct objects")
        read_by_key = [found.path for found in self._originals.values() if type(found.held) is OutsideDict]
        if dicts := self.namespaces.to_keep_apart(self.mirrors.values(), read_by_key, self.has_loaded):
            self.guard(checks.all_distinct(dicts), kind="alias", reason="distinct objects")
        self._guard_changed_inputs()
        for check in self.sentinels.checks():
            self.guard(check, kind="alias", reason="a NaN or an infinity is known by its identity")

    def _guard_changed_inputs(self) -> None:
        """An input whose shape or flags are set is not also another input, which would change with it."""
        inputs, examples = self.tracer.inputs, self.tracer.evaluator.examples
        changed = {value: None for _, value in self.changed_headers if value in inputs}
        for value, other in itertools.product(changed, inputs):
            is_alike = (other.dtype, other.ndim) == (value.dtype, value.ndim) and not other.scalar
            if other is not value and is_alike:
                if examples.get(value, value) is examples.get(other):
                    refuse(
                        f"the shape or flags of {inputs[value]} are set, and it is also {inputs[other]}",
                        "Pass a view as one of them.",
                    )
                self.guard(checks.is_not_object(inputs[value], inputs[other]), kind="alias", reason="written")
