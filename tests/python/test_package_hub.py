"""Models named hf:…, from a server on loopback, and the command that comes with the package."""

import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import models
import numpy as np
import onnx
import pytest

import wootz

NAME = "hf:owner/digits/model.onnx"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the digits model with its weights apart. Returns the names of the files that were downloaded."""
    served, downloads = tmp_path / "served", []
    served.mkdir()
    onnx.save(onnx.load(models.DIGITS / "model.onnx"), served / "model.onnx", save_as_external_data=True, location="w")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.file = served / self.path.rpartition("/")[2]
            self.send_response(200 if self.file.is_file() else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{self.file.stem}"')
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            downloads.append(self.file.name)
            if self.file.name == "interrupted.onnx":
                signal.raise_signal(signal.SIGINT)
            self.wfile.write(self.file.read_bytes())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "compiled"))
        yield downloads
        server.shutdown()


def test_compile_and_the_session_download_a_model_once(hub, tmp_path):
    feed = {"image": np.load(models.DIGITS / "seven.npy")}
    assert wootz.compile(NAME).run(feed)["probabilities"].argmax() == 7
    assert wootz.InferenceSession(NAME).run(None, feed)[0].argmax() == 7
    assert wootz.emit(NAME, "graph") == wootz.emit(models.DIGITS / "model.onnx", "graph")
    assert hub == ["model.onnx", "w"]
    assert len(list((tmp_path / "compiled").glob("*.so"))) == 1
    with pytest.raises(wootz.Error, match="cannot get hf:owner/digits/absent.onnx: .* 404"):
        wootz.compile("hf:owner/digits/absent.onnx")


def test_ctrl_c_gives_up_a_download(hub, tmp_path):
    (tmp_path / "served/interrupted.onnx").write_bytes(bytes(1 << 20))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wootz.compile("hf:owner/digits/interrupted.onnx")
    finally:
        signal.signal(signal.SIGINT, before)
    assert not list((tmp_path / "home/hub/models--owner--digits/blobs").iterdir())


def test_the_packages_command_has_the_programs_output_and_statuses(hub):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "wootz", *arguments], capture_output=True, text=True)

    done = command("run", NAME, models.DIGITS / "seven.npy")
    assert done.returncode == 0 and "largest  [7] 0.99" in done.stdout
    refused, misused = command("inspect", b"\xff.onnx"), command("run")
    assert refused.returncode == 1 and refused.stderr.startswith("error: cannot read")
    assert misused.returncode == 2 and "Usage: wootz run" in misused.stderr


def test_ctrl_c_ends_the_packages_command(tmp_path):
    os.mkfifo(tmp_path / "labels")
    line = [sys.executable, "-m", "wootz", "run", models.DIGITS / "model.onnx", "--labels", tmp_path / "labels"]
    process = subprocess.Popen(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with open(tmp_path / "labels", "w"):  # This returns once the command is waiting to read.
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
