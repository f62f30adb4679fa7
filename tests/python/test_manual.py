"""The manual's examples run, and its links lead somewhere. docs/development.md gives the rules."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import numpy as np
import pytest
from manual import PAGES, ROOT

# The tests have a debug build already.
BUILT = {"cargo run --release --": "wootz", "cargo build --release -p wootz-c": "true"}
FRACTION = r"-?\d+\.\d+(?:e-?\d+)?"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def agrees(shown, printed):
    """`...` stands for any text, and a number's last digits depend on the CPU."""
    parts = re.split(rf"(^\.\.\.\n|\.\.\.|{FRACTION}(?![\d.]))", shown, flags=re.MULTILINE)
    holes = [r"(?s:.*)" if part.startswith("...") else f"({FRACTION})" for part in parts[1::2]]
    found = re.fullmatch("".join(re.escape(text) + hole for text, hole in zip(parts[::2], [*holes, ""])), printed)
    numbers = [part for part in parts[1::2] if not part.startswith("...")]
    return bool(found) and all(math.isclose(float(a), float(b), rel_tol=0.01) for a, b in zip(numbers, found.groups()))


class Reader:
    """Follows one page, in a folder that looks like the repository's root."""

    def __init__(self, folder):
        built, self.folder, self.program = Path(os.environ["WOOTZ"]).parent, folder, []
        (folder / "target").mkdir()
        (folder / "target/release").symlink_to(built)
        for name in ("examples", "include"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "model.onnx").write_bytes((ROOT / "examples/digits/model.onnx").read_bytes())
        np.savez(folder / "inputs.npz", image=np.load(ROOT / "examples/digits/seven.npy"))
        path = os.pathsep.join([str(built), os.path.dirname(sys.executable), os.environ["PATH"]])
        self.environment = {**os.environ, "PATH": path, "WOOTZ_CACHE_DIR": str(folder / "cache")}
        self.unbuilt = None

    def run(self, place, *command):
        options = {"cwd": self.folder, "env": self.environment, "text": True, "timeout": 300}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        assert done.returncode == 0, f"{place}:\n{done.stdout}"
        return done.stdout

    def shell(self, place, script):
        for building, instead in BUILT.items():
            script = script.replace(building, instead)
        if re.search(r" main\.c .*\./main\b", script):
            self.unbuilt = None
        script = script.replace(" && ", "; ")  # `-e` overlooks a failure before `&&`.
        return self.run(place, "bash", "-euo", "pipefail", "-c", script)

    def follow(self, block):
        if block.language == "python":
            return self.program.append(block)
        if block.language in ("sh", "console", "c"):
            self.run_program()
        if block.language == "sh":
            self.shell(block.place, block.code)
        elif block.language == "console":
            before, *steps = re.split(r"^\$ (.*)\n", block.code, flags=re.MULTILINE)
            assert not before, f"{block.place} does not start with a command"
            for command, shown in zip(steps[::2], steps[1::2]):
                printed = self.shell(block.place, command)
                assert agrees(shown, printed), f"{block.place}: `{command}` printed:\n{printed}"
        elif block.language == "c":
            self.require_built()
            (self.folder / "main.c").write_text(block.code)
            self.unbuilt = block.place if "int main(" in block.code else None
            if not self.unbuilt:
                self.run(block.place, "cc", "-Wall", "-Werror", "-I", "include", "-c", "main.c")
        elif block.language == "json":
            json.loads(block.code)
        else:
            assert block.language in ("text", "rust"), f"nothing runs {block.place}: name its language, or mark it"

    def run_program(self):
        if self.program:
            places, code = [block.place for block in self.program], "".join(block.code for block in self.program)
            self.run(places, sys.executable, "-W", "error", "-c", code)
        self.program = []

    def require_built(self):
        assert not self.unbuilt, f"no command builds and runs {self.unbuilt}"


def check_mark(page, block):
    if found := re.fullmatch(r"From (\S+)", block.mark):
        source = iter(line.strip() for line in (ROOT / found[1]).read_text().splitlines())
        lines = [line.strip() for line in block.code.splitlines() if line.strip()]
        assert all(line in source for line in lines), f"{block.place} is not from {found[1]}"
    elif found := re.fullmatch(r"Run by (\S+)", block.mark):
        assert f'"{page.relative_to(ROOT)}"' in (ROOT / found[1]).read_text(), f"{found[1]} does not read {block.place}"
    else:
        assert re.fullmatch(r"Not run: .+", block.mark), f"{block.place} has an unknown mark"


def follow(page, folder):
    reader = Reader(folder)
    for block in manual.blocks(page):
        if block.mark:
            check_mark(page, block)
        else:
            reader.follow(block)
    reader.run_program()
    reader.require_built()


@each_page
def test_the_examples_run(page, tmp_path):
    follow(page, tmp_path)


def test_every_page_with_rust_is_a_doctest():
    included = re.findall(
        r'include_str!\("\.\./\.\./\.\./(.*)"\)', (ROOT / "crates/wootz-manual/src/lib.rs").read_text()
    )
    with_rust = [page for page in PAGES if any(block.language.startswith("rust") for block in manual.blocks(page))]
    assert [ROOT / name for name in included] == with_rust


@pytest.mark.parametrize(
    "text",
    [
        "```\nwootz targets\n```",
        "```rust ignore\nlet x;\n```",
        "```sh\nfalse | true\ntrue\n```",
        "```sh\nfalse && true\ntrue\n```",
        "```console\n$ echo 0.52\n0.5\n```",
        "```console\n$ echo a\n...b\n```",
        "```python\nassert False\n```",
        "```c\nint main(void) {}\n```",
        "```c\nint f(void) { return g(); }\n```",
        "<!-- Skipped -->\n```sh\ntrue\n```",
        "<!-- From README.md -->\n```sh\nno such line\n```",
    ],
)
def test_a_wrong_or_unrun_example_is_noticed(text, tmp_path):
    (tmp_path / "page.md").write_text(text + "\n")
    with pytest.raises(AssertionError, match=r"page\.md:[12]"):
        follow(tmp_path / "page.md", tmp_path)


@each_page
def test_links_resolve(page):
    for link in manual.links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in manual.anchors(target)), link


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in manual.links(ROOT / "README.md")} >= set(ROOT.glob("docs/*.md"))
