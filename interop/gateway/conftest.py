from functools import partial

import pytest

pytest.register_assert_rewrite("gateway_support")

from gateway_support import PROTOCOLS, Gateway  # noqa: E402


@pytest.fixture
def models(tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    return folder


@pytest.fixture
def serve(gateway_executable, models):
    """Makes a gateway for the test's own folder of models."""
    return partial(Gateway, gateway_executable, models)


@pytest.fixture(params=PROTOCOLS)
def client(request, gateway):
    client = gateway.client(request.param)
    yield client
    client.triton.close()
