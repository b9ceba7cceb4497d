import pytest

from tests.stream.formats.producers import mock_registry


@pytest.fixture
def registry():
    with mock_registry() as server:
        yield server
