import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    """Tests neither use nor fill the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMTRACE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A shell's background job starts with SIGINT ignored, and some tests end an endless loop with it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes or gigabytes")
    parser.addoption(
        "--cupy-on-host", action="store_true", help="run the tests marked gpu on a simulated device"
    )


def pytest_configure(config):
    if config.getoption("--cupy-on-host"):
        from tests.backends.cuda.cupy_on_host import CupyOnHost

        config.pluginmanager.register(CupyOnHost(config.rootpath / ".simulator_cache"), "cupy_on_host")


def pytest_collection_modifyitems(config, items):
    for marker, may_run, reason in (
        ("gpu", has_gpu, "needs CuPy and a CUDA GPU"),
        ("slow", lambda: config.getoption("--slow"), "needs --slow"),
    ):
        marked = [item for item in items if item.get_closest_marker(marker)]
        if marked and not may_run():
            for item in marked:
                item.add_marker(pytest.mark.skip(reason=reason))
