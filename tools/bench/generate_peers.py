"""Writes SmolLM2 at 4 bits in the form that each peer runs best. Every matrix has the same Q4_0 codes in both."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gguf
import ml_dtypes  # noqa: F401 - teaches numpy the bfloat16 that the weights are stored in.
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

Q4_0 = gguf.GGMLQuantizationType.Q4_0
BLOCK = 32
EMBEDDING = "model.embed_tokens"


@dataclass
class Llama:
    config: dict[str, Any]
    tensors: dict[str, NDArray[Any]]

    @classmethod
    def download(cls, repository: str) -> Self:
        config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        config["head_size"] = config["hidden_size"] // config["num_attention_heads"]
        tensors = load_file(hf_hub_download(repository, "model.safetensors"))
        return cls(config, {name.removesuffix(".weight"): tensor for name, tensor in tensors.items()})

    def weight(self, *names: str) -> NDArray[np.float32]:
        return np.concatenate([self.tensors[name] for name in names]).astype(np.float32)


def write_gguf(model: Llama, path: Path) -> None:
    """As llama.cpp's converter and `llama-quantize --pure` would, but without the tokenizer, which no timing needs."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["head_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name in model.tensors:
        weight = model.weight(name)
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbours, not a head's two halves.
            halves = weight.reshape(-1, 2, config["head_size"] // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        if weight.ndim == 1:
            writer.add_tensor(f"{names[name]}.weight", weight)
        else:
            writer.add_tensor(f"{names[name]}.weight", gguf.quantize(weight, Q4_0), raw_dtype=Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class FusedGraph:
    """A decoder made of onnxruntime's own operators, as its builders of language models write one."""

    def __init__(self, model: Llama) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, *inputs: str, more: Sequence[str] = (), **attributes: Any) -> str:
        domain, _, operator = operator.rpartition(".")
        output = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output, *more], domain=domain, **attributes))
        return output

    def linear(self, x: str, *names: str) -> str:
        weight = self.model.weight(*names)
        columns, terms = weight.shape
        # A Q4_0 block is an f16 scale, then bytes that hold codes i and i + 16. Here a byte holds neighbours.
        blocks = gguf.quantize(weight, Q4_0).reshape(columns, terms // BLOCK, -1)
        scales = blocks[..., :2].copy().view(np.float16).astype(np.float32).ravel()
        codes = np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], axis=-1)
        operands = [x, self.constant(codes[..., ::2] | codes[..., 1::2] << 4), self.constant(scales)]
        # Level 4 rounds the activations to bytes, as llama.cpp does.
        sizes: dict[str, Any] = {"K": terms, "N": columns, "bits": 4, "block_size": BLOCK, "accuracy_level": 4}
        return self.node("com.microsoft.MatMulNBits", *operands, **sizes)

    def normalised(self, x: str, name: str) -> str:
        gain = self.constant(self.model.weight(name))
        return self.node("SimplifiedLayerNormalization", x, gain, epsilon=self.model.config["rms_norm_eps"])


def write_fused_onnx(model: Llama, path: Path) -> None:
    """The inputs are `input_ids`, the lengths that GroupQueryAttention takes, and caches that may have spare room."""
    config, graph = model.config, FusedGraph(model)
    size, heads = config["head_size"], config["num_key_value_heads"]
    speeds = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    angles = np.outer(np.arange(config["max_position_embeddings"]), speeds)
    rotation = [graph.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
    described = helper.make_tensor_value_info
    inputs = [
        described("input_ids", TensorProto.INT64, [1, "new"]),
        described("last_position", TensorProto.INT32, [1]),
        described("length", TensorProto.INT32, []),
    ]
    outputs = [described("logits", TensorProto.FLOAT, [1, "new", config["vocab_size"]])]

    x = graph.node("Gather", graph.constant(model.weight(EMBEDDING)), "input_ids")
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        past, present = ([f"{when}.{number}.{kind}" for kind in ("key", "value")] for when in ("past", "present"))
        inputs += [described(name, TensorProto.FLOAT, [1, heads, "capacity", size]) for name in past]
        outputs += [described(name, TensorProto.FLOAT, [1, heads, "capacity", size]) for name in present]
        y = graph.normalised(x, f"{layer}.input_layernorm")
        y = graph.linear(y, *(f"{layer}.self_attn.{part}_proj" for part in "qkv"))
        operands = [y, "", "", *past, "last_position", "length", *rotation]
        counts = {"num_heads": config["num_attention_heads"], "kv_num_heads": heads}
        y = graph.node("com.microsoft.GroupQueryAttention", *operands, more=present, do_rotary=1, **counts)
        x = graph.node("Add", x, graph.linear(y, f"{layer}.self_attn.o_proj"))
        y = graph.normalised(x, f"{layer}.post_attention_layernorm")
        gate, up = (graph.linear(y, f"{layer}.mlp.{part}_proj") for part in ("gate", "up"))
        y = graph.node("Mul", graph.node("Mul", gate, graph.node("Sigmoid", gate)), up)
        x = graph.node("Add", x, graph.linear(y, f"{layer}.mlp.down_proj"))
    graph.linear(graph.normalised(x, "model.norm"), EMBEDDING)
    graph.nodes[-1].output[0] = "logits"

    whole = helper.make_graph(graph.nodes, "fused", inputs, outputs, graph.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    path.write_bytes(helper.make_model(whole, opset_imports=opsets, ir_version=10).SerializeToString())
