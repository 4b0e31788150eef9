import doctest
from pathlib import Path


def test_the_examples_in_the_manual_run():
    page = Path(__file__).parents[2] / "docs" / "scalars.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted and not failed
