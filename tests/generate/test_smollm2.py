"""examples/generate on the real model, which `cargo xtask test generate` exports to $WOOTZ_ZOO."""

import os
import subprocess
import sys
from pathlib import Path

import generate
import onnxruntime
import pytest
from decoder import Decoder
from greedy import PeerDecoder

import wootz

MODEL = Path(os.environ["WOOTZ_ZOO"], "smollm2/model.onnx")
QUESTION = "Explain how a compiler works."


@pytest.fixture(scope="module")
def tokenizer():
    return generate.load_tokenizer()


@pytest.fixture(scope="module")
def prompt(tokenizer):
    return tokenizer.encode(generate.chat(QUESTION)).ids


@pytest.fixture(scope="module")
def expected(prompt):
    return PeerDecoder(onnxruntime.InferenceSession(MODEL)).greedy(prompt, 64)


def answer(*arguments):
    return subprocess.run([sys.executable, generate.__file__, *arguments], stdout=subprocess.PIPE, check=True).stdout


def test_64_greedy_tokens_are_onnxruntimes(tokenizer, prompt, expected, tmp_path):
    model = wootz.compile(MODEL)
    assert list(Decoder(model, len(prompt) + 64).greedy(prompt, 64)) == expected
    model.save(tmp_path / "model.so")
    assert answer(tmp_path / "model.so", QUESTION, "--tokens=64").decode() == tokenizer.decode(expected) + "\n"


def test_the_model_still_answers_in_four_bits():
    assert b"Paris" in answer(MODEL, "What is the capital of France?", "--weights=int4", "--tokens=24")
