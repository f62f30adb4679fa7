"""Each way to install wootz gives one that works with its sources deleted. It is the last commit that is tested.

`cargo xtask test install` sets CARGO_TARGET_DIR, so that the builds share their dependencies.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TARGET = Path(os.environ["CARGO_TARGET_DIR"])
BUILDING = {**os.environ, "CARGO_INCREMENTAL": "0", "MATURIN_PEP517_ARGS": "--profile dev"}
FROM_PYTHON = """
import numpy, wootz
print(wootz.compile("model.onnx").run({"image": numpy.load("seven.npy")})["probabilities"].argmax())
print(*{line.split(maxsplit=5)[5].strip() for line in open("/proc/self/maps") if "libLLVM" in line})
"""


def build(*command, cwd):
    subprocess.run(command, cwd=cwd, env=BUILDING, check=True)


@contextmanager
def clone(folder):
    source = folder / "source"
    build("git", "clone", "--quiet", ROOT, source, cwd=folder)
    # Cargo would take what an earlier clone built for this one's.
    build("cargo", "clean", "--workspace", "--quiet", cwd=source)
    yield source
    shutil.rmtree(source)


class User:
    """Someone with a model, and with nothing on the PATH but what was installed into `prefix`."""

    def __init__(self, home):
        self.home, self.prefix = home, home / "a prefix"
        for name in ("model.onnx", "seven.npy"):
            shutil.copy(ROOT / "examples/digits" / name, home)

    def attempt(self, *command):
        environment = {"PATH": str(self.prefix / "bin"), "HOME": str(self.home)}
        return subprocess.run(command, cwd=self.home, env=environment, capture_output=True, text=True)

    def run(self, *command):
        done = self.attempt(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def cargo_install(self, *arguments):
        build("cargo", "install", "--debug", "--root", self.prefix, *arguments, cwd=self.home)
        assert sorted(os.listdir(self.prefix / "bin")) == ["wootz", "wootz-worker"]

    def pip_install(self, requirement):
        build(sys.executable, "-m", "venv", self.prefix, cwd=self.home)
        build(self.prefix / "bin/python", "-m", "pip", "install", "--quiet", requirement, cwd=self.home)

    def check_command(self):
        self.run("wootz", "compile", "model.onnx", "-o", "model.so")
        assert "largest  [7] 0.99" in self.run("wootz", "run", "model.so", "seven.npy")

    def check_python(self):
        """Returns the libLLVM that was used."""
        digit, llvm = self.run("python", "-c", FROM_PYTHON).splitlines()
        assert digit == "7"
        return Path(llvm)


@pytest.fixture
def user(tmp_path):
    yield User(tmp_path.resolve())
    shutil.rmtree(tmp_path)


def test_the_wheel_needs_no_rust(user):
    shutil.rmtree(TARGET / "wheels", ignore_errors=True)
    with clone(user.home) as source:
        build("cargo", "xtask", "wheel", "--debug", cwd=source)
    [wheel] = (TARGET / "wheels").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        [exception] = [name for name in archive.namelist() if name.endswith("/licenses/llvm/LLVM-exception.txt")]
        assert b"LLVM Exceptions" in archive.read(exception)
    user.pip_install(wheel)
    user.check_command()
    llvm = user.check_python()
    assert llvm.is_relative_to(user.prefix)

    # The toolchain that built the wheel is still on this machine, and must not be what stands in for these.
    for file, message in [(llvm.parent.parent / "bin/rust-lld", "rust-lld is missing"), (llvm, "is unusable")]:
        file.rename(user.home / "aside")
        refused = user.attempt("wootz", "compile", "model.onnx", "-o", "other.so")
        assert refused.returncode == 1 and message in refused.stderr, refused
        (user.home / "aside").rename(file)


def test_pip_installs_from_git(user):
    with clone(user.home) as source:
        user.pip_install(f"git+{source.as_uri()}")
    user.check_command()
    user.check_python()


def test_cargo_installs_from_git(user):
    with clone(user.home) as source:
        user.cargo_install("--locked", "--git", source.as_uri(), "wootz-cli")
    user.check_command()


def test_the_packaged_crates_hold_all_that_they_need(user):
    shutil.rmtree(TARGET / "package", ignore_errors=True)
    with clone(user.home) as source:
        build("cargo", "package", "--workspace", "--locked", "--no-verify", cwd=source)
    crates = user.home / "crates"
    crates.mkdir()
    for archive in (TARGET / "package").glob("*.crate"):
        build("tar", "--extract", "--file", archive, cwd=crates)
    folders = {folder.name.rpartition("-")[0]: folder for folder in crates.iterdir()}
    command = folders.pop("wootz-cli")
    patches = [f"--config=patch.crates-io.{name}.path='{folder}'" for name, folder in folders.items()]
    user.cargo_install("--path", command, *patches)  # Unlocked, so it also tries the newest dependencies.
    shutil.rmtree(crates)
    user.check_command()
