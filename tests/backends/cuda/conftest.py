import pytest

from tests.backends.cuda.simulator import COMPILER, Simulator


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    if COMPILER is None:
        pytest.skip("needs a C++ compiler")
    return Simulator(tmp_path_factory.mktemp("simulator"))
