from tools import coverage_table


def test_the_committed_table_is_current():
    assert coverage_table.PAGE.read_text() == coverage_table.page(), "run tools/coverage_table.py"
