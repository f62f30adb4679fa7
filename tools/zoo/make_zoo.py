#!/usr/bin/env python3
"""Build the model zoo: OUT_DIR/<name>/model.onnx and one <case>.npz of inputs per case.

Models are kept exactly as their exporter or publisher wrote them, external weight
files (model.onnx.data) included. A model whose folder exists is skipped.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Both libraries read these when first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import torch
from huggingface_hub import hf_hub_download

Feed = dict[str, np.ndarray]
Cases = dict[str, Feed]
Builder = Callable[[Path], Cases]  # Writes the model to the given file, returns its cases.
Axes = Mapping[str, Mapping[int, str]]  # Input name -> dynamic axis -> axis name.

BATCH = {0: "batch"}
BATCH_SEQUENCE = {0: "batch", 1: "sequence"}
TEXT_SHAPES = ((1, 16), (1, 128), (8, 128))
MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

SENTENCES = (
    "The harbour was quiet that morning, and the boats rocked gently against the old stone wall.",
    "A compiler turns a program written for people into instructions that a machine can run.",
    "I loved the first half of the film, but the ending felt rushed and rather hollow.",
    "Heavy rain is expected across the north on Tuesday, with clearer skies by the weekend.",
    "She measured the flour twice, folded in the eggs, and left the dough to rise overnight.",
    "Shares fell by 3.4% after the company warned that its factories were short of parts.",
    "Why do some birds fly thousands of miles each year while others never leave home?",
    "The night train to Vienna leaves from platform nine and arrives shortly after dawn.",
    "Doctors recommend regular exercise, enough sleep, and a diet rich in vegetables.",
    "Nobody in the village could remember who had planted the enormous walnut tree.",
)
PHONEMES = {
    "short": "həlˈoʊ wˈɜːld.",
    "long": "ðə hˈɑːɹbɚ wʌz kwˈaɪət ðæt mˈɔːɹnɪŋ, ænd ðə bˈoʊts ɹˈɑːkt dʒˈɛntli ɐɡˈɛnst ðɪ ˈoʊld stˈoʊn wˈɔːl.",
}


def photos(count: int, height: int = 224, width: int = 224, imagenet: bool = True) -> np.ndarray:
    """Real photographs as NCHW, scaled by the ImageNet statistics or else to [-1, 1]."""
    from skimage import data, transform

    sources = (data.chelsea, data.coffee, data.astronaut, data.rocket)
    images = [transform.resize(sources[i % 4](), (height, width)) for i in range(count)]
    batch = np.stack([image[:, ::-1] if i // 4 % 2 else image for i, image in enumerate(images)])
    mean, std = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) if imagenet else (0.5, 0.5)
    return np.ascontiguousarray(((batch - mean) / std).transpose(0, 3, 1, 2), np.float32)


def passage(start: int, sentences: int) -> str:
    return " ".join(SENTENCES[(start + i) % len(SENTENCES)] for i in range(sentences))


def text_cases(repo: str, names: Sequence[str]) -> Cases:
    """Tokenised prose. The first row fills the sequence; later rows get shorter and are padded."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repo)
    cases = {}
    for batch, length in TEXT_SHAPES:
        texts = [passage(row, len(SENTENCES) - row) for row in range(batch)]
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_token_type_ids=True)
        cases[f"b{batch}s{length}"] = {name: np.array(tokens[name], np.int64) for name in names}
    return cases


def piper_feed(phonemes: str) -> Feed:
    config = Path(hf_hub_download("rhasspy/piper-voices", PIPER + ".json"))
    table = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    ids = [table[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        # Noise, length and duration-noise scales: no noise makes the output deterministic.
        "scales": np.array([0, 1, 0], np.float32),
    }


def speech() -> np.ndarray:
    """One spoken sentence at 16 kHz, synthesised by Piper."""
    from onnxruntime import InferenceSession
    from scipy.signal import resample_poly

    session = InferenceSession(hf_hub_download("rhasspy/piper-voices", PIPER))
    audio = session.run(None, piper_feed(PHONEMES["long"]))[0].ravel()
    return resample_poly(audio, 16_000, 22_050).astype(np.float32)


class Select(torch.nn.Module):
    """Calls a transformers model with named inputs and returns the named outputs."""

    def __init__(self, model: torch.nn.Module, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors)))
        return tuple(result[name] for name in self.outputs)


def export(
    model: torch.nn.Module, path: Path, sample: Feed, axes: Axes, outputs: Sequence[str], dynamo: bool = True
) -> None:
    """Run torch.onnx.export with its defaults. Dynamic axes of `sample` must be longer than 1."""
    tensors = tuple(torch.from_numpy(value) for value in sample.values())
    options: dict[str, Any] = {"dynamic_axes": axes}
    if dynamo:
        shapes = tuple(axes[name] for name in sample)
        variadic = isinstance(model, (Select, CachedDecoder))
        options = {"dynamic_shapes": (shapes,) if variadic else shapes, "verbose": False}
    with torch.no_grad():
        torch.onnx.export(
            model.eval(), tensors, path, input_names=list(sample), output_names=outputs, dynamo=dynamo, **options
        )


def export_selected(
    model: torch.nn.Module, path: Path, sample: Feed, axes: Axes, outputs: Sequence[str], dynamo: bool = True
) -> None:
    export(Select(model, list(sample), outputs), path, sample, axes, outputs, dynamo)


def randomise(model: torch.nn.Module) -> None:
    """Give an untrained image model the activation scales of a trained one."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
            torch.nn.init.normal_(module.bias, 0.5, 0.2)
    with torch.no_grad():
        model.train()(torch.from_numpy(photos(8)))


def timm_model(name: str, pretrained: bool = True, dynamo: bool = True, **config: Any) -> Builder:
    def build(path: Path) -> Cases:
        import timm

        model = timm.create_model(name, pretrained=pretrained, **config)
        if not pretrained:
            randomise(model)
        export(model, path, {"input": photos(2)}, {"input": BATCH}, ["logits"], dynamo)
        return {f"b{batch}": {"input": photos(batch)} for batch in (1, 8)}

    return build


def minilm(file: str) -> Builder:
    def build(path: Path) -> Cases:
        shutil.copyfile(hf_hub_download(MINILM, file), path)
        return text_cases(MINILM, ["input_ids", "attention_mask", "token_type_ids"])

    return build


def text_classifier(repo: str, inputs: Sequence[str], dynamo: bool = True) -> Builder:
    def build(path: Path) -> Cases:
        from transformers import AutoModelForSequenceClassification

        model = AutoModelForSequenceClassification.from_pretrained(repo)
        cases = text_cases(repo, inputs)
        export_selected(model, path, cases["b8s128"], dict.fromkeys(inputs, BATCH_SEQUENCE), ["logits"], dynamo)
        return cases

    return build


def vit_base(path: Path) -> Cases:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    cases = {f"b{batch}": {"pixel_values": photos(batch, imagenet=False)} for batch in (1, 4)}
    export_selected(model, path, cases["b4"], {"pixel_values": BATCH}, ["logits"])
    return cases


def tiny_mlp(path: Path) -> Cases:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    cases = {f"b{batch}": {"input": torch.randn(batch, 64).numpy()} for batch in (1, 64)}
    export(model, path, cases["b64"], {"input": BATCH}, ["output"])
    return cases


def resnet50_int8(path: Path) -> Cases:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"input": photo[None]} for photo in photos(8)])

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    source = ensure(path.parent.parent, "resnet50", ZOO["resnet50"])
    quantization.quantize_static(
        source, path, Calibration(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return load_cases(source.parent)


def whisper_tiny_encoder(path: Path) -> Cases:
    from transformers import AutoFeatureExtractor, WhisperModel

    repo = "openai/whisper-tiny"
    mel = AutoFeatureExtractor.from_pretrained(repo)(speech(), sampling_rate=16_000, return_tensors="np")
    features = mel["input_features"]
    sample = {"input_features": features.repeat(2, axis=0)}
    encoder = WhisperModel.from_pretrained(repo).encoder
    export_selected(encoder, path, sample, {"input_features": BATCH}, ["last_hidden_state"])
    return {"b1": {"input_features": features}}


class CachedDecoder(torch.nn.Module):
    """A causal language model whose key/value cache goes in and comes out as flat tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        from transformers import DynamicCache

        ids, mask, positions, *past = tensors
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def smollm2(path: Path) -> Cases:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)
    decoder, config = CachedDecoder(model).eval(), model.config
    ids = np.array([AutoTokenizer.from_pretrained(repo)(passage(0, 10))["input_ids"]], np.int64)
    slots = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]

    def step(start: int, end: int, past: Sequence[np.ndarray]) -> Feed:
        return {
            "input_ids": ids[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end, dtype=np.int64)[None],
            **{f"past_key_values.{slot}": tensor for slot, tensor in zip(slots, past)},
        }

    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    prefill = step(0, 128, [empty] * len(slots))
    with torch.no_grad():
        past = [tensor.numpy() for tensor in decoder(*map(torch.from_numpy, prefill.values()))[1:]]

    sample = {name: value.repeat(2, axis=0) for name, value in step(128, 133, past).items()}
    axes = {name: {0: "batch", 2: "past_sequence"} for name in sample}
    axes.update(input_ids=BATCH_SEQUENCE, position_ids=BATCH_SEQUENCE, attention_mask={0: "batch", 1: "total_sequence"})
    export(decoder, path, sample, axes, ["logits", *(f"present.{slot}" for slot in slots)])
    return {"prefill128": prefill, "decode128": step(128, 129, past)}


def smollm2_q4(path: Path) -> Cases:
    """Weights in 4-bit blocks (com.microsoft MatMulNBits), the form of published q4 models."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = ensure(path.parent.parent, "smollm2", smollm2)
    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    shutil.copymode(path, f"{path}.data")  # onnx creates the file readable by its owner only.
    return load_cases(source.parent)


def piper(path: Path) -> Cases:
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", PIPER), path)
    return {case: piper_feed(phonemes) for case, phonemes in PHONEMES.items()}


ZOO: dict[str, Builder] = {
    "resnet18": timm_model("resnet18.a1_in1k"),
    "resnet50": timm_model("resnet50.a1_in1k"),
    "minilm": minilm("onnx/model.onnx"),
    "minilm-int8": minilm("onnx/model_quantized.onnx"),
    # Seeded random weights: good for timing and numerical comparison, not for accuracy.
    "mobilenetv3": timm_model("mobilenetv3_large_100", pretrained=False),
    "vit-base": vit_base,
    "distilbert": text_classifier(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["input_ids", "attention_mask"]
    ),
    "tiny-mlp": tiny_mlp,
    "resnet50-int8": resnet50_int8,
    "whisper-tiny-encoder": whisper_tiny_encoder,
    "smollm2": smollm2,
    "smollm2-q4": smollm2_q4,
    "piper": piper,
}


def load_cases(folder: Path) -> Cases:
    return {file.stem: dict(np.load(file)) for file in sorted(folder.glob("*.npz"))}


def ensure(out_dir: Path, name: str, builder: Builder) -> Path:
    """Build one model unless it exists. Its folder appears only once it is complete."""
    folder, staging = out_dir / name, out_dir / f".{name}.partial"
    if not folder.exists():
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        torch.manual_seed(0)
        for case, feed in builder(staging / "model.onnx").items():
            np.savez(staging / f"{case}.npz", allow_pickle=False, **feed)
        staging.rename(folder)
    return folder / "model.onnx"


def main(zoo: Mapping[str, Builder]) -> int:
    parser = argparse.ArgumentParser(description="Build ONNX models and inputs for them.")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: all of {', '.join(zoo)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in zoo]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(zoo)}")

    failed = []
    for name in args.names or zoo:
        start = time.monotonic()
        try:
            ensure(args.out_dir, name, zoo[name])
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{name}: {'FAILED' if name in failed else 'ready'} in {time.monotonic() - start:.0f} s", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(ZOO))
