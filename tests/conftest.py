import os

import pytest

# Tests run side by side, where the threads of torch would spend their time waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def docker_runs():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


@pytest.fixture(scope="session")
def bootstrap(tmp_path_factory):
    """The address of a real Kafka broker, shared by the whole session."""
    from tocsin.broker import Broker

    if address := os.environ.get("TOCSIN_TEST_BOOTSTRAP"):
        yield address
    elif docker_runs():
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        with container.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000"):
            yield container.get_bootstrap_server()
    else:
        with Broker(0, tmp_path_factory.mktemp("kafka")) as broker:
            yield broker.bootstrap


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "bootstrap" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)
    # Files with a broker take minutes, so they go first. The quick ones then fill the gaps at the end.
    slow = {item.path for item in items if item.get_closest_marker("kafka")}
    items.sort(key=lambda item: item.path not in slow)
