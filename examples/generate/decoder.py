"""Runs a causal language model token by token, with a key/value cache that is updated in place."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

import wootz

# A long prompt is read in pieces, since the model gives logits for each of its tokens.
PIECE = 128
PAST, PRESENT = "past_key_values", "present"


class Decoder:
    """One sequence of up to `capacity` tokens.

    The model takes `input_ids`, `attention_mask`, `position_ids`, and caches named `past_key_values.*` of the shape
    [batch, heads, tokens, size]. It gives `logits`, and each cache as `present.*` with the new tokens appended.
    """

    def __init__(self, model: wootz.Model, capacity: int) -> None:
        self.capacity, self.length = capacity, 0
        self.caches: list[tuple[str, str, NDArray[np.floating]]] = []
        for info in model.inputs:
            if info.name.startswith(PAST):
                cache = np.zeros((1, fixed_size(info, 1), capacity, fixed_size(info, 3)), info.dtype)
                self.caches.append((info.name, info.name.replace(PAST, PRESENT), cache))
        logits = next(info for info in model.outputs if info.name == "logits")
        self._logits = np.empty((1, PIECE, fixed_size(logits, 2)), logits.dtype)
        self._mask = np.ones((1, capacity), np.int64)
        self._positions = np.arange(capacity, dtype=np.int64)[None]
        self._execution = wootz.Execution(model)

    def read(self, tokens: Sequence[int]) -> NDArray[np.floating]:
        """Appends `tokens`, and returns the logits of the next one. They are valid until the next call."""
        if not 0 < len(tokens) <= self.capacity - self.length:
            raise ValueError(f"cannot append {len(tokens)} tokens to {self.length}, with room for {self.capacity}")
        for start in range(0, len(tokens), PIECE):
            logits = self._step(tokens[start : start + PIECE])
        return logits

    def greedy(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yields the likeliest token to follow `prompt`, then the likeliest after that, up to `count` of them."""
        for _ in range(count):
            prompt = [int(self.read(prompt).argmax())]
            yield prompt[0]

    def _step(self, tokens: Sequence[int]) -> NDArray[np.floating]:
        execution, past, total = self._execution, self.length, self.length + len(tokens)
        execution.bind_input("input_ids", np.array([tokens], np.int64))
        execution.bind_input("attention_mask", self._mask[:, :total])
        execution.bind_input("position_ids", self._positions[:, past:total])
        execution.bind_output("logits", self._logits[:, : len(tokens)])
        for before, after, cache in self.caches:
            # Both are views of one array, so the run writes the new tokens and copies none of the old.
            execution.bind_input(before, cache[:, :, :past])
            execution.bind_output(after, cache[:, :, :total])
        execution.run()
        self.length = total
        return self._logits[0, len(tokens) - 1]


def fixed_size(info: wootz.TensorInfo, axis: int) -> int:
    size = info.shape[axis]
    if not isinstance(size, int):
        raise ValueError(f"axis {axis} of {info.name!r} must have a fixed size")
    return size
