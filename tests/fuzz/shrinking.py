"""Makes a failing case as small as it can be while it still fails in the same way."""

import ast
import copy
import dataclasses
import re

from tests.fuzz.cases import Case
from tests.fuzz.checking import fault_in
from tests.fuzz.latitude import MARKS

_SIMPLER_ARGUMENTS = [
    (r", layout='[\w-]+'", ""),
    (r", '(extreme|any|whole)'", ""),
    (r"(?<=\), )'(?!f8)[^']+'", "'f8'"),
    (r"\b\d\d(?=[,)])", "5"),
    (r"\b[3-9](?=[,)])", "2"),
]


def shrink(case, fault):
    """The smallest case found, and its fault."""
    shrunk = True
    while shrunk:
        shrunk = False
        for edits in (_fewer_calls, _fewer_statements, _smaller_expressions, _simpler_arguments):
            tried = 0  # the edits before this place have failed, and will mostly fail again
            while tried < len(candidates := list(edits(case))):
                if found := _same_fault(candidates[tried], fault):
                    case, fault, shrunk = candidates[tried](), found, True
                else:
                    tried += 1
    return case, fault


def _same_fault(make, fault):
    try:
        found = fault_in(make(), routes=[fault.route] * (fault.route != "trace"))
    except SyntaxError:
        return None
    return found if found and _kind(found) == _kind(fault) else None


def _kind(fault):
    return fault.route, re.findall(r"\w+Error", fault.text)


def _fewer_calls(case):
    if case.eager_to_thread:
        yield lambda: dataclasses.replace(case, eager_to_thread=False)
    if case.forgetful:
        yield lambda: dataclasses.replace(case, forgetful=False)
    for place in reversed(range(len(case.calls)) if len(case.calls) > 1 else ()):
        yield lambda place=place: dataclasses.replace(
            case, calls=case.calls[:place] + case.calls[place + 1 :]
        )


def _simpler_arguments(case):
    for pattern, simpler in _SIMPLER_ARGUMENTS:
        for names in (list(case.calls[0]), *([name] for name in case.calls[0])):
            calls = tuple(
                {
                    name: re.sub(pattern, simpler, text) if name in names else text
                    for name, text in call.items()
                }
                for call in case.calls
            )
            if calls != case.calls:
                yield lambda calls=calls: dataclasses.replace(case, calls=calls)


def _fewer_statements(case):
    tree = ast.parse(case.body)
    for node in reversed([node for node in ast.walk(tree) if isinstance(node, ast.stmt)]):
        if not _counts_turns(node):
            yield _replacing(case, tree, node, [])
        for field in ("body", "orelse", "finalbody"):
            if suite := getattr(node, field, None):
                yield _replacing(case, tree, node, suite)


def _counts_turns(node):
    return isinstance(node, ast.AugAssign) and re.fullmatch(r"i\d+ \+= 1", ast.unparse(node))


def _smaller_expressions(case):
    tree = ast.parse(case.body)
    loop_tests = {
        part for node in ast.walk(tree) if isinstance(node, ast.While) for part in ast.walk(node.test)
    }
    for node in ast.walk(tree):
        if (
            not isinstance(node, ast.expr)
            or isinstance(getattr(node, "ctx", None), ast.Store)
            or node in loop_tests
        ):
            continue
        # Without its mark an operand would show differences that are allowed, and so would a rough result.
        if isinstance(node, ast.Dict | ast.FormattedValue) or (
            isinstance(node, ast.Call) and getattr(node.func, "id", "") in MARKS
        ):
            continue
        parts = [*ast.iter_child_nodes(node), *ast.iter_child_nodes(getattr(node, "func", ast.Pass()))]
        for part in parts:
            if isinstance(part, ast.expr) and part is not getattr(node, "func", None):
                yield _replacing(case, tree, node, part)
        if isinstance(node, ast.Tuple) and len(node.elts) > 2:
            for place in range(len(node.elts)):
                yield _replacing(case, tree, node, ast.Tuple(node.elts[:place] + node.elts[place + 1 :]))
        if isinstance(node, ast.Call | ast.BinOp | ast.Subscript | ast.IfExp):
            yield _replacing(case, tree, node, ast.Constant(1))


def _replacing(case, tree, old, new):
    def make():
        copies = {}
        edited = copy.deepcopy(tree, copies)

        class Replace(ast.NodeTransformer):
            def visit(self, node):
                if node is copies[id(old)]:
                    return new
                had_suites = [field for field in ("body", "finalbody") if getattr(node, field, None)]
                self.generic_visit(node)
                for field in had_suites:
                    setattr(node, field, getattr(node, field) or [ast.Pass()])
                return node

        smaller = Case.of(
            ast.unparse(Replace().visit(edited)), case.calls, case.eager_to_thread, case.forgetful
        )
        if smaller.body == case.body:
            raise SyntaxError("the edit changed nothing")
        return smaller

    return make
