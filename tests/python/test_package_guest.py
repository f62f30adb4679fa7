"""The package as a guest in a Python process."""

import os
import subprocess
import sys
import textwrap

import models
import onnx
import pytest

PRELUDE = """
import multiprocessing, os, resource, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np, wootz

path = sys.argv[1]

def check(model, rows=100):
    x = np.arange(rows * 64, dtype=np.float32).reshape(rows, 64) % 7
    outputs = model.run({"x": x})
    assert np.array_equal(outputs["y"], x[:, ::-1]) and outputs["total"] == x.sum()
    return rows

def count(folder):
    return len(os.listdir(folder))
"""


@pytest.fixture
def in_new_process(tmp_path):
    def run(code):
        onnx.save(models.mirror(), tmp_path / "model.onnx")
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), tmp_path / "model.onnx"]
        environment = os.environ | {"WOOTZ_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr

    return run


def test_forked_children_run_the_parents_model_and_compile_their_own(in_new_process):
    in_new_process("""
        model = wootz.compile(path, weights="bf16")
        check(model)

        def in_child(rows):
            return check(model, rows) + check(wootz.compile(path, weights="bf16"), rows)

        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(in_child, [100, 200]).get(100) == [200, 400]
        check(model)
    """)


def test_a_dropped_model_leaves_no_thread_descriptor_or_mapping(in_new_process):
    in_new_process("""
        threads, descriptors = count("/proc/self/task"), count("/proc/self/fd")
        check(wootz.compile(path))
        assert count("/proc/self/fd") == descriptors and "(deleted)" not in open("/proc/self/maps").read()
        while count("/proc/self/task") > threads:  # A joined thread stays listed for a moment.
            time.sleep(0.001)
    """)


def test_64_threads_with_small_stacks(in_new_process):
    in_new_process("""
        threading.stack_size(128 << 10)
        barrier = threading.Barrier(64)
        with ThreadPoolExecutor(64) as pool:
            model = pool.submit(wootz.compile, path).result()
            sizes = pool.map(lambda rows: [barrier.wait(), check(model, rows), check(model, 3 * rows)][1], range(64))
            assert list(sizes) == list(range(64))
    """)


def test_running_out_of_memory_is_an_exception(in_new_process):
    in_new_process("""
        model, huge = wootz.compile(path), np.broadcast_to(np.float32(1), (1 << 19, 64))
        check(model)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        # The copy of the input is refused, and then the output.
        for room in [64 << 20, 192 << 20]:
            resource.setrlimit(resource.RLIMIT_AS, (mapped + room, resource.RLIM_INFINITY))
            try:
                model.run({"x": huge})
                sys.exit("the run succeeded")
            except MemoryError:
                check(model)
    """)
