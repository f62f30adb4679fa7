"""`wootz.InferenceSession`, and its cache."""

import os
import subprocess
import sys

import models
import numpy as np
import onnx
import onnxruntime
import pytest

import wootz

X = np.arange(10, dtype=np.float32).reshape(2, 5)
FEED = {"left": X, "right": X + 1}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("WOOTZ_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/wootz"


@pytest.fixture
def path(tmp_path):
    onnx.save(models.sum_and_product(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def entries(cache):
    return {entry.name: entry.stat().st_ino for entry in cache.glob("*.so")}


def test_it_answers_as_onnxruntime_does(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    providers = ["CPUExecutionProvider"]
    ours, theirs = (engine.InferenceSession(path, options, providers=providers) for engine in (wootz, onnxruntime))
    for names in (None, [], ["product"], ("product", "sum")):
        np.testing.assert_array_equal(ours.run(names, FEED), theirs.run(names, FEED), strict=True)
    assert ours.get_providers() == theirs.get_providers()
    with pytest.raises(ValueError, match=r'no output named "total"; it has \["sum", "product"\]'):
        ours.run(["total"], FEED)
    with pytest.raises(ValueError, match="wootz runs on the CPU"):
        wootz.InferenceSession(path, providers=["CUDAExecutionProvider"])


def test_lists_are_converted_as_onnxruntime_does(path):
    feed = {"left": X.astype(int).tolist(), "right": X + 1}
    ours, theirs = (engine.InferenceSession(path) for engine in (wootz, onnxruntime))
    np.testing.assert_array_equal(ours.run(None, feed), theirs.run(None, feed), strict=True)
    with pytest.raises(ValueError, match='input "left": the list is not a tensor of float32'):
        ours.run(None, {**feed, "left": [[1], [1, 2]]})


def test_a_list_is_never_rounded_to_integers():
    session = wootz.InferenceSession(models.identity(np.int64, ["n"]).SerializeToString())
    name = session.get_inputs()[0].name
    assert session.run(None, {name: [2.0, 2**62 + 1]})[0].tolist() == [2, 2**62 + 1]
    with pytest.raises(ValueError, match="a value would change"):
        session.run(None, {name: [2.7]})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int64, np.uint8, np.bool])
def test_it_describes_as_onnxruntime_does(dtype):
    def described(engine):
        session = engine.InferenceSession(models.identity(dtype, ["n", 3]).SerializeToString())
        return [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()]

    assert described(wootz) == described(onnxruntime)


def test_the_same_content_is_compiled_once(path, cache, monkeypatch):
    wootz.InferenceSession(path)
    before = entries(cache)
    monkeypatch.setattr(wootz._native, "compile_and_load", None)
    for source in (path.read_bytes(), path.rename(path.with_name("moved.onnx"))):
        np.testing.assert_array_equal(wootz.InferenceSession(source, threads=2).run(None, FEED)[0], 2 * X + 1)
    assert len(before) == 1 and entries(cache) == before
    assert cache.stat().st_mode & 0o777 == 0o700


def test_every_option_and_the_version_are_in_the_key(path, cache, monkeypatch):
    choices = [{}, {"dims": {"batch": 2}}, {"dims": {"batch": 3}}, {"shapes": {"left": [4, 5]}}, {"strict_math": True}]
    choices += [{"constants": {"left": X}}, {"constants": {"left": -X}}, {"target": "x86-64-v2"}, {"optimize": "size"}]
    choices += [{"weights": "int8"}, {"weights": "int4"}, {"compute": "int8"}]
    for options in choices:
        wootz.InferenceSession(path, **{"target": "x86-64-v1", **options})
    monkeypatch.setattr(wootz._cache, "_COMPILER", "another")
    wootz.InferenceSession(path, target="x86-64-v1")
    wootz.InferenceSession(path, cache=False)
    assert len(entries(cache)) == len(choices) + 1


def test_external_data_is_in_the_key(tmp_path):
    net = models.Net()
    model = net.finish(net.Add(net.input("x", [2, 5]), X, output="y"))
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(model, path, save_as_external_data=True, location=data.name, size_threshold=0)
    for weight in (X, -X):
        data.write_bytes(weight.tobytes())
        os.utime(data, (0, 0))
        np.testing.assert_array_equal(wootz.InferenceSession(path).run(None, {"x": X})[0], X + weight)
    data.unlink()
    with pytest.raises(wootz.Error, match="cannot read .*weights"):
        wootz.InferenceSession(path)


def test_a_model_that_changes_while_it_compiles_is_not_kept(path, cache, monkeypatch):
    def change_and_compile(*arguments, original=wootz._native.compile_and_load):
        onnx.save(models.identity(np.float32, [1]), path)
        original(*arguments)

    monkeypatch.setattr(wootz._native, "compile_and_load", change_and_compile)
    wootz.InferenceSession(path)
    assert not entries(cache)


def test_a_damaged_entry_is_made_again(path, cache):
    wootz.InferenceSession(path)
    [entry] = cache.glob("*.so")
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    np.testing.assert_array_equal(wootz.InferenceSession(path).run(["sum"], FEED)[0], 2 * X + 1)
    assert entry.read_bytes() == whole


def test_a_folder_that_others_can_write_is_not_used(path, cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write to"):
        np.testing.assert_array_equal(wootz.InferenceSession(path).run(["sum"], FEED)[0], 2 * X + 1)
    assert not list(cache.iterdir())


def test_a_folder_that_cannot_be_made_only_warns(path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(path / "cache"))
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert wootz.InferenceSession(path).get_outputs()[0].name == "sum"


def test_processes_that_start_together_compile_once(path, cache):
    code = """if True:
        import sys, numpy, wootz
        original = wootz._native.compile_and_load
        wootz._native.compile_and_load = lambda *arguments: print("compiled") or original(*arguments)
        x = numpy.ones((1, 5), "f")
        assert wootz.InferenceSession(sys.argv[1]).run(None, {"left": x, "right": x})[0].sum() == 10
    """
    command = [sys.executable, "-W", "error", "-c", code, path]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert "".join(process.communicate(timeout=120)[0] for process in processes) == "compiled\n"
    assert [process.returncode for process in processes] == [0] * 4
    assert len(entries(cache)) == 1


def test_the_least_recently_used_entries_make_room(path, cache, monkeypatch):
    def use(batch):
        before = set(entries(cache))
        session = wootz.InferenceSession(path, dims={"batch": batch})
        return session, set(entries(cache)) - before

    (_, [first]), (evicted, [second]) = use(1), use(2)
    (cache / "mine.so").write_bytes(b"not an entry")
    for time, name in enumerate(["mine.so", first, second]):
        os.utime(cache / name, (time, time))
    monkeypatch.setenv("WOOTZ_CACHE_BYTES", str((cache / first).stat().st_size * 5 // 2))
    use(1)
    _, [third] = use(3)
    assert set(os.listdir(cache)) == {first, third, "mine.so"}
    np.testing.assert_array_equal(evicted.run(["sum"], FEED)[0], 2 * X + 1)

    monkeypatch.setenv("WOOTZ_CACHE_BYTES", "0")
    _, [fourth] = use(4)
    assert set(os.listdir(cache)) == {fourth, "mine.so"}
    monkeypatch.setenv("WOOTZ_CACHE_BYTES", "10 GB")
    with pytest.raises(ValueError, match="WOOTZ_CACHE_BYTES: expected a whole number"):
        use(1)


def test_a_misspelt_option_is_refused(path):
    for call in (wootz.InferenceSession, wootz.compile, lambda *model, **more: wootz.emit(*model, "graph", **more)):
        with pytest.raises(TypeError, match="unexpected keyword 'dim'; the options are dims, shapes"):
            call(path, dim={"batch": 1})


def test_what_could_not_run_is_refused_before_compiling(path, monkeypatch):
    monkeypatch.setattr(wootz._native, "compile", None)
    for call in (wootz.InferenceSession, wootz.compile):
        with pytest.raises(wootz.Error, match="can compile for aarch64, but not run the result: .* wootz.export"):
            call(path, target="aarch64")
        with pytest.raises(ValueError, match="threads: expected 1 to"):
            call(path, threads=0)
        with pytest.raises(TypeError, match="target: expected the name"):
            call(path, target=None)
    with pytest.raises(TypeError, match="providers: expected a list"):
        wootz.InferenceSession(path, providers="CPUExecutionProvider")
