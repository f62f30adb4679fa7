"""`wootz.Memory`, `Execution` and `Driver`. Most tests run both in this process and in a worker."""

import array
import gc
import mmap
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import wootz
from wootz import Execution, Memory, Status

ROOT = Path(__file__).parents[2]
X = np.arange(15, dtype=np.float32).reshape(3, 5)

# Copies its input, unless the first element asks for something else.
OPERATOR = """
import os, signal, time, wootz

def obey(x, out):
    if x[0] == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if x[0] == 2:
        raise KeyError("asked to fail")
    time.sleep(max(-float(x[0]), 0))
    out[...] = x

shape = lambda x: wootz.te.placeholder(x.shape, x.dtype)
wootz.register_external_op("test", "Obey", shape=shape, run=obey, replace=True)
"""


@contextmanager
def refused(status, text=""):
    with pytest.raises(wootz.ExecutionError, match=text or None) as caught:
        yield
    assert caught.value.status is status


@pytest.fixture(scope="module")
def pair():
    return wootz.compile(models.sum_and_product())


@pytest.fixture(scope="module")
def driver(pair):
    return wootz.Driver(pair)


@pytest.fixture(params=["pair", "driver"])
def execution(request):
    return Execution(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def obedient(tmp_path_factory):
    """The folder of the module `obey` and of `model.so`, a model that calls its operator twice."""
    folder = tmp_path_factory.mktemp("obey")
    (folder / "obey.py").write_text(OPERATOR)
    exec(OPERATOR, {})
    nodes = [helper.make_node("Obey", [a], [b], domain="test") for a, b in ("xt", "ty")]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("test", 1)]
    model = helper.make_model(helper.make_graph(nodes, "obey", [x], [y]), opset_imports=opsets, ir_version=8)
    wootz.compile(model).save(folder / "model.so")
    yield folder
    wootz.remove_op("test", "Obey")


def bind_pair(execution, left=X, right=X, total=None, **layout):
    total = np.zeros_like(X) if total is None else total
    execution.bind_input("left", left)
    execution.bind_input(1, right)
    execution.bind_output("sum", total, **layout)
    execution.bind_output(1, None)
    return total


def bind_order(model, order):
    execution, x, y = Execution(model), np.float32([order, 7]), np.zeros(2, np.float32)
    execution.bind_input(0, x)
    execution.bind_output(0, y)
    return execution, x, y


def test_an_array_shares_a_pool_and_keeps_it_mapped():
    pool = Memory.anonymous(128)
    view = pool.numpy(np.float32, (3, 5), offset=8)
    pool.write(8, X)
    view[0, 0] = -1
    assert (len(pool), pool.is_writable, pool.read(0, 8)) == (128, True, bytes(8))
    assert pool.read(8, 60) == view.tobytes() and pool.read() == pool.numpy().tobytes()
    for outside in (lambda: pool.read(1, 2**64 - 1), lambda: pool.write(127, b"ab"), lambda: pool.numpy("f", [2**62])):
        with refused(Status.OUTSIDE_POOL, "128 bytes"):
            outside()
    with pytest.raises(ValueError):
        pool.numpy(object)
    pool = None
    gc.collect()
    assert_array_equal(view, np.where(X == 0, -1, X))


def test_files_and_descriptors(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(b"0123456789")
    with path.open("r+b") as file:
        part = Memory.from_fd(file.fileno(), 3, 4, writable=True)
    part.write(1, b"ab")
    Memory.open(path, writable=True).numpy()[0] = ord("z")
    assert path.read_bytes() == b"z123ab6789" and os.pread(part.fileno(), 2, 4) == b"ab"

    whole = Memory.open(path)
    assert not whole.is_writable and whole.read() == b"z123ab6789"
    with pytest.raises(ValueError):
        whole.numpy().flags.writeable = True
    with refused(Status.READ_ONLY):
        whole.write(0, b"a")
    os.truncate(path, 2)
    with refused(Status.POOL_ERROR, "truncated"):
        whole.numpy()
    with pytest.raises(FileNotFoundError):
        Memory.open(tmp_path / "absent")
    with pytest.raises(OSError):
        Memory.from_fd(-1)


def test_a_run_sees_what_an_array_holds_then(execution):
    left = X.copy()
    total = bind_pair(execution, left)
    for _ in range(2):
        left += 1
        execution.run()
        assert_array_equal(total, left + X)


def test_strided_and_read_only_arrays(execution):
    left, right = X.T.copy().T[::-1, ::-1], np.broadcast_to(X[1], (3, 5))
    canvas = np.full((6, 10), -1, np.float32)
    expected = canvas.copy()
    expected[::-2, 1::2] = left + right
    bind_pair(execution, left, right, canvas[::-2, 1::2])
    execution.run()
    assert_array_equal(canvas, expected)


def test_buffers_and_dlpack_tensors(execution):
    class Producer:
        def __dlpack__(self, **keywords):
            return X[::-1].__dlpack__(**keywords)

    total = bind_pair(execution, Producer(), total=mmap.mmap(-1, 60))
    execution.bind_input("right", X.T.tobytes(), shape=(3, 5), strides=(1, 3))
    execution.run()
    assert total[:] == (X[::-1] + X).tobytes()
    execution.bind_input("right", array.array("f", range(15)), shape=(3, 5))
    execution.bind_input("left", memoryview(X))
    execution.run()
    assert total[:] == (2 * X).tobytes()


def test_pool_regions_and_views(execution):
    pool = Memory.anonymous(180)
    left, right, total = pool.numpy(np.float32, (3, 3, 5))
    left[...], right[...] = X, 10 * X
    bind_pair(execution, left[::-1], total=pool, offset=120, length=60)
    execution.bind_input("right", pool, offset=60, length=60, shape=(3, 5))
    execution.run()
    assert_array_equal(total, X[::-1] + 10 * X)
    with refused(Status.OVERLAP):
        execution.bind_output("sum", Memory.from_fd(pool.fileno(), writable=True).numpy(np.float32, (3, 5)))


def test_a_value_lives_for_as_long_as_it_is_bound(execution):
    left, total = X + 1, bytearray(60)
    alive = weakref.ref(left)
    bind_pair(execution, left, total=total)
    del left
    with pytest.raises(BufferError):
        total.clear()
    execution.run()
    assert alive() is not None and total == (2 * X + 1).tobytes()
    execution.bind_input("left", X)
    assert alive() is None
    execution.clear()
    total.clear()
    with refused(Status.UNBOUND, '"left"'):
        execution.run()


def test_refusals_have_a_status_and_change_nothing(execution):
    total, pool = bind_pair(execution), Memory.anonymous(64)
    misaligned = np.zeros(61, np.uint8)[1:].view(np.float32).reshape(3, 5)
    put, take = execution.bind_input, execution.bind_output
    for status, text, bind in [
        (Status.UNKNOWN_ARGUMENT, '"middle"', lambda: put("middle", X)),
        (Status.UNKNOWN_ARGUMENT, "output 2", lambda: take(2, None)),
        (Status.UNKNOWN_ARGUMENT, "-1", lambda: put(-1, X)),
        (Status.TYPE_ERROR, '"left".*float32.*int32', lambda: put(0, X.astype(np.int32))),
        (Status.TYPE_ERROR, "float64", lambda: put(0, array.array("d", range(5)), shape=(2, 5))),
        (Status.WRONG_LENGTH, '"left".* 60 .* 64', lambda: put(0, pool, shape=(3, 5))),
        (Status.OUTSIDE_POOL, "offset 8.* 64", lambda: put(0, pool, offset=8, length=60, shape=(3, 5))),
        (Status.MISALIGNED, '"left"', lambda: put(0, misaligned)),
        (Status.MISALIGNED, '"left"', lambda: put(0, pool, offset=2, length=60, shape=(3, 5))),
        (Status.READ_ONLY, '"sum"', lambda: take(0, bytes(60))),
        (Status.READ_ONLY, '"sum"', lambda: take(0, np.broadcast_to(X.copy(), (3, 5)))),
        (Status.READ_ONLY, '"sum"', lambda: take(0, Memory.from_fd(pool.fileno()))),
        (Status.OVERLAP, '"product".*"sum"', lambda: take(1, total)),
        (Status.WRONG_SHAPE, "batch 2.* 3", lambda: put(0, X[:2])),
        (Status.WRONG_SHAPE, "contiguous", lambda: put(0, X.T, shape=(3, 5))),
        (Status.VALUE_REQUIRED, '"left"', lambda: put(0, None)),
    ]:
        with refused(status, text):
            bind()
    with pytest.raises(TypeError, match='input "left".*list'):
        put(0, X.tolist())
    with pytest.raises(ValueError, match="offset"):
        put(0, X, offset=4)
    execution.run()
    assert_array_equal(total, 2 * X)


def test_statuses_are_those_of_the_runtime():
    source = "".join(path.read_text() for path in (ROOT / "crates/wootz-abi/src").glob("*.rs"))
    blocks = "".join(re.findall(r"^impl Status \{.*?^\}", source, re.DOTALL | re.MULTILINE))
    declared = {name: int(number) for name, number in re.findall(r"const (\w+): Self = Self\((\d+)\)", blocks)}
    assert declared == {"OK": 0, **Status.__members__}
    error = pickle.loads(pickle.dumps(wootz.ExecutionError(7, "stopped")))
    assert error.status is Status.CANCELLED and error.message == str(error) == "stopped"


def test_padding_is_left_alone(execution):
    execution.allow_padding(True)
    total = bind_pair(execution, total=np.full(20, -1, np.float32), shape=(3, 5))
    execution.run()
    assert_array_equal(total, [*range(0, 30, 2), *[-1] * 5])


def test_output_shapes_before_and_after(execution):
    execution.bind_input(0, X)
    execution.bind_input(1, X)
    assert execution.output_shape("product") == (3, 5)
    memory = bytearray(b"?" * 100)
    bind_pair(execution, total=memoryview(memory)[:40])
    with refused(Status.INSUFFICIENT_OUTPUT):
        execution.run()
    assert execution.output_shape(0) == (3, 5) and memory[40:] == b"?" * 60
    for rows in (3, 0):
        bind_pair(execution, X[:rows], X[:rows], memory)
        execution.run()
        assert execution.output_shape(0) == (rows, 5) and memory == (2 * X).tobytes() + b"?" * 40


def test_none_selects_a_default():
    net = models.Net()
    net.input("w0", [])
    model = wootz.compile(net.finish(net.Mul(net.input("x", [3, 5]), 3.0, output="y")), overridable=["w0"])
    execution, y = Execution(model), np.zeros_like(X)
    execution.bind_input("x", X)
    execution.bind_output("y", y)
    for value, factor in ((np.float32(5), 5), (None, 3)):
        execution.bind_input("w0", value)
        execution.run()
        assert_array_equal(y, factor * X)


def test_the_callers_workspace(pair, driver):
    execution = Execution(pair)
    execution.set_threads(1)
    total = bind_pair(execution, X[::-1])  # It is gathered into the workspace.
    workspace = Memory.anonymous(execution.workspace_size())
    execution.set_workspace(workspace.numpy()[:8])
    with refused(Status.INSUFFICIENT_WORKSPACE):
        execution.run()
    execution.set_workspace(workspace)
    execution.run()
    assert_array_equal(total, X[::-1] + X)
    assert X[::-1].tobytes() in workspace.read()
    with refused(Status.VALUE_ERROR, "worker"):
        Execution(driver).set_workspace(workspace)


def test_asynchronous_runs(execution):
    execution.start()
    with refused(Status.UNBOUND):
        execution.wait()
    total = bind_pair(execution)
    execution.start()
    for disturb in (execution.start, execution.run, execution.clear, lambda: execution.bind_input(0, X)):
        with pytest.raises(wootz.Error, match="wait"):
            disturb()
    execution.wait()
    assert execution.is_done()
    assert_array_equal(total, 2 * X)
    with pytest.raises(wootz.Error, match="not been started"):
        execution.wait()


def test_deadlines(execution):
    total = bind_pair(execution)
    execution.set_deadline(time.monotonic() - 1)
    with refused(Status.DEADLINE_EXCEEDED):
        execution.run()
    for deadline in (time.monotonic() + 600, float("inf"), None):
        total[...] = 0
        execution.set_deadline(deadline)
        execution.run()
        assert_array_equal(total, 2 * X)


def test_a_run_releases_the_gil_and_another_thread_cancels_it(execution):
    def keep_cancelling():  # A run that finishes first uses a cancellation up.
        while not stopped.wait(0.001):
            execution.cancel()

    bind_pair(execution)
    stopped, thread = threading.Event(), threading.Thread(target=keep_cancelling)
    interval, end = sys.getswitchinterval(), time.monotonic() + 20
    sys.setswitchinterval(1000)  # The thread gets the GIL only if a run gives it up.
    try:
        thread.start()
        with refused(Status.CANCELLED):
            while time.monotonic() < end:
                execution.run()
    finally:
        sys.setswitchinterval(interval)
        stopped.set()
        thread.join()
    execution.clear()
    total = bind_pair(execution)
    execution.run()
    assert_array_equal(total, 2 * X)


def test_operators_written_in_python(obedient):
    execution, x, y = bind_order(wootz.load(obedient / "model.so"), 2)
    with pytest.raises(KeyError, match="asked to fail"):
        execution.run()
    execution.start()
    with pytest.raises(wootz.ExecutionError, match="asked to fail"):
        execution.wait()
    x[0] = -0.05
    execution.start()
    execution.wait()
    assert_array_equal(y, x)


@pytest.mark.parametrize("ending", ["del execution", "pass"])
def test_a_run_that_needs_the_gil_can_be_abandoned(obedient, ending):
    script = f"""import numpy, obey, time, wootz
execution = wootz.Execution(wootz.load("model.so"))
execution.bind_input(0, numpy.float32([-0.3, 0]))
execution.bind_output(0, bytearray(8))
execution.start()
time.sleep(0.05)
{ending}"""
    subprocess.run([sys.executable, "-c", script], cwd=obedient, check=True, timeout=60)


def test_a_worker_that_dies_or_hangs_costs_one_run(obedient, monkeypatch):
    with pytest.raises(wootz.Error, match="test.Obey"):
        wootz.Driver(obedient / "model.so")
    monkeypatch.syspath_prepend(obedient)
    driver = wootz.Driver(obedient / "model.so", imports=["obey"], grace=0.05)
    assert [info.name for info in driver.inputs + driver.outputs] == ["x", "y"]
    execution, x, y = bind_order(driver, 1)
    workers = set(driver.worker_ids)

    def check_recovery():
        x[:], y[:] = (0, len(workers)), -1
        execution.run()
        assert_array_equal(y, x)
        [worker] = driver.worker_ids
        assert worker not in workers
        workers.add(worker)

    with refused(Status.WORKER_ERROR, "SIGKILL"):
        execution.run()
    check_recovery()

    x[0] = -60
    execution.set_deadline(time.monotonic() + 0.2)
    with refused(Status.DEADLINE_EXCEEDED):
        execution.run()
    execution.set_deadline(None)
    check_recovery()

    os.kill(*driver.worker_ids, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as threads:
        execution.start()
        time.sleep(0.2)
        assert not execution.is_done()
        threads.submit(execution.cancel)
        with refused(Status.CANCELLED):
            execution.wait()
    check_recovery()


def test_workers_end_with_the_driver_and_its_executions(pair):
    driver = wootz.Driver(pair, workers=2)
    execution, [worker] = Execution(driver), driver.worker_ids
    del driver
    total = bind_pair(execution)
    execution.run()
    assert_array_equal(total, 2 * X)
    assert Path(f"/proc/{worker}").exists()
    del execution
    assert not Path(f"/proc/{worker}").exists()


@pytest.mark.parametrize("option", [{"workers": 0}, {"grace": -1}, {"start_timeout": float("nan")}])
def test_a_wrong_option_is_named(pair, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        wootz.Driver(pair, **option)
