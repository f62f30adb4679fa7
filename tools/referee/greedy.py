"""Greedy decoding with onnxruntime, which copies the whole key/value cache in each step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession


class PeerDecoder:
    """As the `Decoder` of examples/generate. It starts after `length` tokens whose keys and values are made up."""

    def __init__(self, session: InferenceSession, length: int = 0) -> None:
        self.session, self.length, random = session, length, np.random.default_rng(0)
        caches = [info for info in session.get_inputs() if info.name.startswith("past_key_values")]
        self.past = {it.name: random.random((1, it.shape[1], length, it.shape[3]), np.float32) for it in caches}
        self.wanted = ["logits", *(name.replace("past_key_values", "present") for name in self.past)]

    def read(self, tokens: Sequence[int]) -> NDArray[np.floating]:
        past, self.length = self.length, self.length + len(tokens)
        feed = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(past, self.length, dtype=np.int64)[None],
        }
        logits, *present = self.session.run(self.wanted, feed | self.past)
        self.past = dict(zip(self.past, present, strict=True))
        return logits[0, -1]

    def greedy(self, prompt: Sequence[int], count: int) -> list[int]:
        tokens = [int(self.read(prompt).argmax())]
        while len(tokens) < count:
            tokens.append(int(self.read(tokens[-1:]).argmax()))
        return tokens
