import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from detectors.model import Model, ModelError
from detectors.registry import shipped_model
from detectors.runner import Runner
from stream.rehearsal import precompile
from stream.workers.link import Link, Message, nameless_memory
from stream.workers.pool import BatchFailed, Pool
from tests.support.deployment import is_gone, wait_for


def workers():
    children = [child for child in psutil.Process().children() if not is_gone(child)]
    return [child for child in children if "stream.workers.worker" in child.cmdline()]


@pytest.fixture(scope="module")
def pool():
    with Pool() as pool:
        yield pool
    assert workers() == []


@pytest.fixture(scope="module")
def batch():
    """A real batch, and the answer of the same network in this process."""
    seen = []

    def infer(model, inputs):
        seen.append((model, {name: array.copy() for name, array in inputs.items()}, Runner()(model, inputs)))
        return seen[-1][2]

    precompile(["cs-lstm"], infer)
    return seen[-1]


def assert_answers(pool, batch):
    model, inputs, expected = batch
    outputs = pool(model, inputs)
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, atol=1e-4, strict=True)


def test_many_threads_get_the_answers_of_a_network_in_this_process(pool, batch):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: assert_answers(pool, batch), range(20)))


def test_a_batch_that_keeps_failing_says_why_and_harms_no_other(pool, batch):
    with pytest.raises(BatchFailed, match="KeyError"):
        pool(batch[0], {})
    assert_answers(pool, batch)


def test_a_model_that_does_not_fit_is_refused_by_name(pool):
    manifest = shipped_model("cs-lstm").manifest
    about = {"detector": "cs-lstm", "settings": manifest.settings}
    with pytest.raises(ModelError, match="pumps@v3 does not fit"):
        pool.load(Model.build("pumps@v3", {"other": np.ones(3, np.float32)}, **about))


def test_a_frozen_detector_delays_no_other_and_a_dead_worker_costs_one_retry(pool, batch):
    assert_answers(pool, batch)
    [quick] = workers()
    pool.load(shipped_model("curriculum"))
    [slow] = set(workers()) - {quick}
    slow.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as threads:
        stuck = threads.submit(pool.load, shipped_model("curriculum"))
        assert_answers(pool, batch)
        assert not stuck.done()
        slow.kill()
        stuck.result()
    wait_for(lambda: pool.replaced == 1, "the count")


def test_arrays_of_any_shape_cross_and_the_memory_grows_from_both_ends():
    near, far = socket.socketpair()
    memory = nameless_memory()
    instance, worker = Link(near, memory), Link(far, os.dup(memory))
    for size in (1, 100_000, 3):
        sent = {"none": np.zeros((0, 4)), "one": np.array(5), "strided": np.arange(2 * size, dtype=np.int16)[::2]}
        instance.send(Message("infer"), sent)
        _, inputs = worker.receive()
        worker.send(Message("done"), {"more": np.ones(9 * size), **inputs}, answer=True)
        np.testing.assert_equal(instance.receive()[1], {"more": np.ones(9 * size), **sent})
    worker.close()
    with pytest.raises(EOFError):
        instance.receive()
    instance.close()
