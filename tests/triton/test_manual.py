"""The manual's first example of serving, on a free port in place of 8000."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_documented_server_answers_the_documented_client():
    marked = r"<!-- Run by tests/triton/test_manual.py -->\n```\w+\n(.*?)```"
    console, client = re.findall(marked, (ROOT / "docs/executions.md").read_text(), re.DOTALL)
    command, shown = console.removeprefix("$ wootz ").splitlines()
    arguments = ["0" if word == "8000" else word for word in shlex.split(command)]
    with subprocess.Popen([os.environ["WOOTZ"], *arguments], cwd=ROOT, stderr=subprocess.PIPE, text=True) as server:
        try:
            said, _, port = server.stderr.readline().strip().rpartition(":")
            assert f"{said}:8000" == shown and ":8000" in client
            client = client.replace(":8000", f":{port}")
            subprocess.run([sys.executable, "-c", client], cwd=ROOT, check=True, timeout=120)
        finally:
            server.kill()
