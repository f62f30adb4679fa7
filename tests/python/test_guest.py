"""A model as a guest in a C host: bare, through libwootz, and in a worker process. tests/c/guest has the scenarios."""

import os
import shutil
import subprocess
from pathlib import Path

import models
import pytest
from test_c import CC, ROOT, run

SOURCES = ROOT / "tests/c/guest"
IN_PROCESS = ["bare", "runtime"]
EVERY_WAY = [*IN_PROCESS, "worker"]


@pytest.fixture(scope="module")
def mirror(compiled):
    return compiled(models.mirror())


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder, built = tmp_path_factory.mktemp("hosts"), Path(os.environ["WOOTZ"]).parent
    for program in ["scenarios", "starved"]:
        for way, needs in [("bare", []), ("runtime", [built / "libwootz.so", f"-Wl,-rpath,{built}"])]:
            sources = [SOURCES / f"{name}.c" for name in (program, way)]
            run(*CC, "-O1", "-rdynamic", *sources, *needs, "-o", folder / f"{program}-{way}")
    return folder


@pytest.fixture
def command(hosts, way, monkeypatch):
    """The command line of a host."""
    monkeypatch.setenv("WOOTZ_NUM_THREADS", "3")
    # Otherwise glibc keeps freed blocks, and the stacks and heaps of as many threads as ever were alive at once.
    monkeypatch.setenv(
        "GLIBC_TUNABLES", "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0:glibc.pthread.stack_cache_size=0"
    )
    if way == "worker":
        monkeypatch.setenv("GUEST_WORKER", str(Path(os.environ["WOOTZ"]).with_name("wootz-worker")))
    return lambda program, *rest: [hosts / f"{program}-{'bare' if way == 'bare' else 'runtime'}", *map(str, rest)]


@pytest.mark.parametrize("way", EVERY_WAY)
def test_children_that_are_forked_in_mid_call_can_call_and_unload(command, mirror):
    run(*command("scenarios", "forks", mirror, 24))


@pytest.mark.parametrize("way", EVERY_WAY)
def test_64_threads_with_small_stacks_call_at_once(command, mirror):
    run(*command("scenarios", "many_threads", mirror, 64))


@pytest.mark.parametrize("way", IN_PROCESS)
@pytest.mark.parametrize(("setting", "threads"), [("100", 100), ("99999999999999999999999", 1024)])
def test_more_threads_than_cores(command, mirror, monkeypatch, setting, threads):
    monkeypatch.setenv("WOOTZ_NUM_THREADS", setting)
    run(*command("scenarios", "more_threads_than_cores", mirror, threads))


@pytest.mark.parametrize("way", EVERY_WAY)
def test_each_request_for_memory_or_a_thread_may_be_refused(command, mirror):
    print(run(*command("starved", mirror)))


@pytest.mark.parametrize(("way", "rounds"), [("bare", 1000), ("runtime", 1000), ("worker", 30)])
def test_loading_and_unloading_leaks_nothing(command, mirror, rounds):
    print(run(*command("scenarios", "cycles", mirror, rounds)))


@pytest.mark.parametrize(("way", "calls"), [("bare", 100_000), ("runtime", 100_000)])
def test_changing_shapes_leave_memory_flat(command, mirror, calls):
    print(run(*command("scenarios", "changing_shapes", mirror, calls)))


@pytest.mark.parametrize("way", EVERY_WAY)
def test_an_idle_model_never_wakes(command, mirror):
    run(*command("scenarios", "idle", mirror, 300))


@pytest.mark.parametrize("way", EVERY_WAY)
def test_compiling_over_a_loaded_library_does_not_disturb_it(command, mirror, wootz, tmp_path):
    library = shutil.copy(mirror, tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("scenarios", "on_request", library, 40), **pipes) as host:
        print(file=host.stdin, flush=True)
        assert host.stdout.readline() == "right\n"
        wootz("compile", models.DIGITS / "model.onnx", "-o", library)
        assert host.communicate("\n")[0] == "right\n" and host.returncode == 0
    assert "image" in wootz("inspect", library).stdout
