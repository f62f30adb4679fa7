"""What users may rely on stays as it is, and is in the manual and the type stubs.

public_names.txt may gain lines, members and optional parameters, and never loses one. `UPDATE_EXPECT=1` writes it again.
"""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import pytest

import wootz as package
from wootz._options import Keywords

PINNED = Path(__file__).with_name("public_names.txt")
CRATES = ["wootz", "wootz-runtime", "wootz-build", "wootz-ffi", "wootz-serve"]


@pytest.fixture(scope="module")
def commands(wootz):
    """The options of each command, as `--help` lists them."""
    names = re.findall(r"^  ([a-z][\w-]*) ", wootz("--help").stdout, re.MULTILINE)
    texts = {name: wootz(name, "--help").stdout for name in names if name != "help"}
    return {name: set(re.findall(r"^ {2,6}(--?[\w-]+)", text, re.MULTILINE)) - {"-h"} for name, text in texts.items()}


def described(name, value):
    if not inspect.isroutine(value):
        return name
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    spelt = [marks.get(each.kind, "") + each.name + "=" * (each.default is not each.empty) for each in parameters]
    return f"{name}({', '.join(spelt)})"


def python_names(module):
    for name in module.__all__:
        value, name = getattr(module, name), f"{module.__name__}.{name}"
        yield described(name, value)
        if inspect.ismodule(value):
            yield from python_names(value)
        elif inspect.isclass(value):
            ours = [base for base in value.__mro__ if base.__module__.startswith("wootz")]
            members = {member for base in ours for member in [*vars(base), *inspect.get_annotations(base)]}
            members = {member for member in members | set(getattr(value, "__members__", ())) if member[0] != "_"}
            yield from (described(f"{name}.{member}", getattr(value, member, None)) for member in sorted(members))
            for constructor in (value.__new__, value.__init__):
                if inspect.isfunction(constructor) and constructor.__module__.startswith("wootz"):
                    yield described(f"{name}.{constructor.__name__}", constructor)


def rust_names():
    """Each item that rustdoc shows, with its own fields, variants and methods."""
    target = Path(os.environ["WOOTZ"]).parents[1]
    command = ["cargo", "doc", "--quiet", "--no-deps", "--target-dir", target, *(f"-p{crate}" for crate in CRATES)]
    subprocess.run(command, cwd=manual.ROOT, check=True)
    for crate in CRATES:
        folder = target / "doc" / crate.replace("-", "_")
        for page, name in re.findall(r'<li><a href="([\w/]+\.\w+\.html)">([\w:]+)<', (folder / "all.html").read_text()):
            own = re.split(
                r'id="(?:deref-methods|[a-z]+-implementations|foreign-impls|implementors)', (folder / page).read_text()
            )[0]
            members = re.findall(r'id="(?:structfield|variant|method|tymethod|associated[a-z]+)\.(\w+)"', own)
            yield " ".join([f"{folder.name}::{name}", *sorted(members)])


def c_names():
    for header in sorted(manual.ROOT.glob("include/*.h")):
        code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.DOTALL)
        yield from (f"{header.name}: {name}" for name in sorted(set(re.findall(r"\b(?i:wootz)\w+", code))))


def test_the_public_names_are_those_that_are_pinned(commands):
    lines = [" ".join(["wootz", name, *sorted(options)]) for name, options in commands.items()]
    lines += [*python_names(package), "**options: " + ", ".join(Keywords.__annotations__)]
    lines += [*rust_names(), *c_names()]
    if os.environ.get("UPDATE_EXPECT"):
        PINNED.write_text("\n".join(lines) + "\n")
    assert lines == PINNED.read_text().splitlines()
    assert {name for name in vars(package) if name[0] != "_"} <= set(package.__all__)


def test_the_manual_has_every_command_and_option(commands):
    page = manual.ROOT / "docs/command-line.md"
    assert commands.keys() <= manual.anchors(page)
    assert [name for name in set().union(*commands.values()) if not manual.mentions(page.read_text(), name)] == []


def test_the_manual_has_no_option_that_the_command_lacks(commands):
    written = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", (manual.ROOT / "docs/command-line.md").read_text()))
    assert written <= set().union(*commands.values())


def test_the_manual_has_every_python_name():
    text = "".join(page.read_text() for page in manual.PAGES)
    names = [*package.__all__, *package.te.__all__, *Keywords.__annotations__]
    assert [name for name in names if not manual.mentions(text, name)] == []


def test_the_installed_stubs_match_the_module(tmp_path):
    folder = Path(package.__file__).parent
    assert {"py.typed", "_native.pyi", "_native.abi3.so"} <= set(os.listdir(folder))
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "wootz._native"], cwd=tmp_path, check=True)
