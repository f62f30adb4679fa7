"""A stand-in for `onnxruntime.InferenceSession`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ._cache import cached
from ._compile import build
from ._native import Model, TensorInfo
from ._options import Keywords, Options
from ._source import Source, on_disk

_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as onnxruntime describes one."""

    name: str
    type: str
    shape: list[int | str | None]


def _describe(info: TensorInfo) -> NodeArg:
    element = {"float32": "float", "float64": "double"}.get(info.dtype.name, info.dtype.name)
    kind = f"optional(tensor({element}))" if info.is_optional else f"tensor({element})"
    return NodeArg(info.name, kind, list(info.shape))


def _from_list(elements: list[Any], info: TensorInfo) -> NDArray[Any]:
    try:
        tensor = np.array(elements, info.dtype)
        if tensor.dtype.kind in "biu" and not np.array_equal(tensor.astype(object), np.array(elements, object)):
            raise ValueError("a value would change")
        return tensor
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f'input "{info.name}": the list is not a tensor of {info.dtype}: {error}') from None


class InferenceSession:
    """Compiles a model, or finds it in the cache, and runs it as onnxruntime would.

    Of `sess_options`, only `intra_op_num_threads` is read. The model runs on the CPU, so `providers` must allow that
    if it is given. The keywords are those of `wootz.compile`, and `cache=False` leaves the cache alone.
    """

    model: Model

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: object = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        cache: bool = True,
        **options: Unpack[Keywords],
    ) -> None:
        if isinstance(providers, str):
            raise TypeError(f"providers: expected a list, as in [{providers!r}]")
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
        if names and _PROVIDER not in names:
            raise ValueError(f"wootz runs on the CPU, but {_PROVIDER!r} is not among the providers {providers!r}")
        if threads is None:
            threads = getattr(sess_options, "intra_op_num_threads", 0) or None
        checked = Options.of(options)
        with on_disk(path_or_bytes) as file:
            self.model = (cached if cache else build)(file, checked, threads)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[NDArray[Any]]:
        """Returns the outputs in `output_names`, or all of them if that is None or empty.

        A nested list is converted to its input's type.
        """
        try:
            return self.model._run_for(output_names, input_feed)
        except TypeError:
            # The model refuses a list before it runs, so a feed of arrays need not be searched for one.
            if not isinstance(input_feed, Mapping) or not any(isinstance(each, list) for each in input_feed.values()):
                raise
        converted = dict(input_feed)
        for info in self.model.inputs:
            if isinstance(converted.get(info.name), list):
                converted[info.name] = _from_list(converted[info.name], info)
        return self.model._run_for(output_names, converted)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return [_describe(info) for info in self.model.inputs if not info.has_default]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        return [_describe(info) for info in self.model.outputs]

    def get_providers(self) -> list[str]:
        """The one provider that wootz stands in for."""
        return [_PROVIDER]
