from tests.kernels.sharing import shared_builds  # noqa: F401
