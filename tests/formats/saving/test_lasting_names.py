"""A file names operations, checks, objects and ops by their names in the source, which must stay."""

import json

import numpy as np
import pytest

from symtrace.formats import names
from symtrace.formats.saving import op_names
from symtrace.ir import checks
from symtrace.symbolic.operations import OPERATIONS
from symtrace.transforms.freezing.rewriting import CHECK_ARGUMENTS
from tests.formats.saved_programs import FOLDER

RELEASED = json.loads((FOLDER / "names.json").read_text())


@pytest.mark.parametrize(("table", "today"), [("ops", op_names.OP_NAMES), ("objects", names.OBJECTS)])
def test_no_name_of_version_1_is_gone(table, today):
    assert set(RELEASED[table].split()) <= {name.replace(" ", "_") for name in today}


@pytest.mark.parametrize("name", ["intc", "uintc", "longlong", "ulonglong"])
def test_an_integer_type_that_another_platform_names_is_known(name):
    kind = getattr(np, name)
    assert names.OBJECTS[f"numpy.{name}"] is kind
    assert names.NAMES[id(kind)] == f"numpy.{kind.__name__}"


def test_each_operation_keeps_its_name_operands_and_type():
    today = {
        name: f"{o.template.count('{}')} {o.returns and o.returns.__name__}" for name, o in OPERATIONS.items()
    }
    assert RELEASED["operations"].items() <= today.items()


def test_each_check_keeps_its_name_and_arguments():
    today = {kind: getattr(checks, kind).__code__.co_argcount for kind in CHECK_ARGUMENTS}
    assert RELEASED["checks"].items() <= today.items()
