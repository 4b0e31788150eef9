import pytest

from tests.backends.cuda.simulator import COMPILER, Simulator


@pytest.fixture(scope="session")
def simulator(tmp_path_factory, pytestconfig):
    if plugin := pytestconfig.pluginmanager.get_plugin("cupy_on_host"):
        return plugin.simulator
    if COMPILER is None:
        pytest.skip("needs a C++ compiler")
    return Simulator(tmp_path_factory.mktemp("simulator"))
