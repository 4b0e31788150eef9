import pytest


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache(tmp_path_factory):
    """Tests neither use nor fill the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMTRACE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield
