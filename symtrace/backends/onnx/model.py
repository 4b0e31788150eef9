"""Puts a model together: inputs, the guards that come first, the nodes, outputs and metadata."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from symtrace.backends import pipeline
from symtrace.backends.onnx import builder as b
from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, NoForm
from symtrace.backends.onnx.inputs import Inputs, Names, dimensions
from symtrace.backends.onnx.outputs import Extended, is_numeric, text_of
from symtrace.backends.onnx.pairs import is_complex
from symtrace.backends.onnx.translation import Translator, blaming, check_guard, claims
from symtrace.errors import TraceError
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Program, Value
from symtrace.symbolic.guards import Guard
from symtrace.transforms.functionalize import Functional

OPSET, IR_VERSION = 21, 10
CHANGED = ":new"  # ONNX lets no output have the name of an input
_MAX_NESTING = 28  # protobuf reads 100 messages deep; a subgraph takes three, and a lowering may add one


def model_of(
    frozen: Program, defaults: dict[str, Any], guards: Sequence[Guard]
) -> tuple[Any, dict[str, np.ndarray[Any, Any]]]:
    """The model without its initializers, and those by name."""
    pure, program = pipeline.for_onnx(frozen, claims)
    names, translator = Names(), Translator(frozen)
    _check_nesting(program.nodes)
    with b.building(program.line) as builder, blaming(f"{program.name}()", program.line):
        inputs = Inputs(frozen, defaults, names)
        _enter(program, inputs, translator)
        translator.add(program.nodes)
        builder.line = program.line
        parts = list(_parts(pure, inputs, translator))
        tensors = [(label, leaf, _tensor(leaf, inputs, translator)) for label, leaf in parts]
        outputs = [
            _output(names.claim(label), leaf, made) for label, leaf, made in tensors if made is not None
        ]
        if not outputs:  # a model needs one, and its guards may be all that it is for
            outputs.append(_output(names.claim("passed"), True, b.constant(True)))
        given = [b.described(item.tensor, item.sizes) for item in inputs.in_order()]
        graph = helper.make_graph(b.scope().nodes, b.text(program.name) or "graph", given, outputs)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="symtrace")
    listed = [{"condition": str(g), "kind": g.kind, "line": str(g.line), "reason": g.reason} for g in guards]
    others = {label: text_of(leaf) for label, leaf, made in tensors if made is None}
    notes = {"symtrace.guards": listed, "symtrace.other_results": others}
    helper.set_model_props(model, {k: b.text(json.dumps(v, ensure_ascii=False)) for k, v in notes.items()})
    used = {*_names_read(graph), *names}
    return model, {name: array for name, array in builder.initializers.items() if name in used}


def _names_read(graph: Any) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _names_read(attribute.g)


def _check_nesting(nodes: Any, depth: int = 0) -> None:
    for node in nodes:
        if node.regions and depth == _MAX_NESTING:
            raise TraceError(
                f"an ONNX file cannot nest branches and loops more than {_MAX_NESTING} deep.\n"
                f"  at {node.line.quoted()}\nUse np.where or np.select for some of the branches."
            )
        for region in node.regions:
            _check_nesting(region.nodes, depth + 1)


def _enter(program: Program, inputs: Inputs, translator: Translator) -> None:
    for value, path in program.inputs.items():
        translator.bind(value, inputs.at[path].tensor)
    for symbol, path in program.symbols.items():
        translator.bind(symbol, inputs.number(symbol, path))
    for guard in program.entry_guards():
        with blaming(f"the guard {guard}", guard.line):
            if guard.expr is None:
                check_guard(guard, inputs.condition(guard.condition))
            else:
                check_guard(guard, t.array(translator.read(guard.expr), BOOL))
    translator.barrier = b.scope().token


def _parts(pure: Functional, inputs: Inputs, translator: Translator) -> Iterator[tuple[str, Any]]:
    stores = translator.stores
    if pure.program.result is not None:
        for label, leaf in stores.parts("result", pure.program.result):
            is_list = type(leaf) is Path and leaf in inputs.at and inputs.at[leaf].tensor.ndim == 1
            yield from stores.parts(label, stores.contents.get(leaf, Extended(leaf, [])) if is_list else leaf)
    # An array made of a list is the program's own, so writing to it changes nothing outside.
    written = {
        path: pure.finals[value] for value, path in pure.program.inputs.items() if value in pure.finals
    }
    written = {path: final for path, final in written.items() if path.key is not np.array}
    changed: dict[Path, list[tuple[str, Any]]] = {}
    for path, tree in (written | stores.places).items():
        label = inputs.at[path].tensor.name if path in inputs.at else path.label
        trees = {label: tree}
        if isinstance(tree, Extended) and path not in inputs.at:
            trees = {f"{label}[{k}]": item for k, item in enumerate(tree.items, -len(tree.items))}
        changed[path] = [part for name, item in trees.items() for part in stores.parts(name, item)]
    holders = {step.label for path in inputs.at for step in path.lineage()[1:]}
    for path, parts in changed.items():
        # If its container was replaced, the next run reads what the new one holds.
        replaced = {label for step in path.lineage()[1:] for label, _ in changed.get(step, ())}
        for label, leaf in parts:
            if type(leaf) is Path and label != leaf.label and label in holders:
                raise NoForm(f"{leaf} takes the place of {label}, which holds inputs")
            if label not in replaced:
                yield label + CHANGED, leaf


def _tensor(leaf: Any, inputs: Inputs, translator: Translator) -> b.Tensor | None:
    if isinstance(leaf, Extended):
        before, items = inputs.at[leaf.path].tensor, translator.read(leaf.items)
        if not all(map(is_numeric, leaf.items)) or any(
            (added.dtype, added.ndim) != (before.dtype, 0) for added in map(t.array, items)
        ):
            raise NoForm(f"what is appended to {leaf.path} is not like the numbers in it")
        return t.concat([before, t.array(items)], 0) if items else before
    if type(leaf) is Value and leaf.dtype == OBJECT:
        raise NoForm("it returns or stores an object that it makes at run time")
    if is_numeric(leaf) and is_complex(translator.read(leaf)):
        raise NoForm("an output cannot be complex, so return its real and imaginary parts")
    return t.array(translator.read(leaf)) if is_numeric(leaf) else None


def _output(name: str, leaf: Any, tensor: b.Tensor) -> Any:
    b.add_node("Identity", [b.gated(tensor)], [named := replace(tensor, name=name)])
    return b.described(named, dimensions(leaf.shape) if type(leaf) is Value else None)
