"""Exports architectures that the zoo lacks, each with both of torch's exporters.

Writes OUT_DIR/<name>-<exporter>/model.onnx and one <case>.npz of inputs for each case, as race.py reads them.
Weights are seeded and random. Widths are realistic, and depths are cut. A folder that exists is skipped.
"""

import argparse
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Feed = dict[str, Tensor]
EXPORTERS = ("dynamo", "script")
# torch.export cannot follow torchvision's tests for an empty list of boxes.
IMPOSSIBLE = {"mask-rcnn-dynamo"}


@dataclass
class Subject:
    model: nn.Module
    #: The first is traced, so its dynamic axes are longer than 1 and differ from one another.
    cases: dict[str, Feed]
    #: For each input, the names of its dynamic axes.
    axes: dict[str, dict[int, str]]
    outputs: Sequence[str]


class Composed(nn.Module):
    """Makes a module of a function and the layers that it uses."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.layers, *inputs)


def images(*shapes: tuple[int, int, int]) -> dict[str, Feed]:
    return {f"b{n}-{h}x{w}": {"image": torch.rand(n, 3, h, w)} for n, h, w in shapes}


def padded_text(batch: int, length: int, vocabulary: int) -> Feed:
    """Each row is three tokens shorter than the one before."""
    mask = torch.arange(length) < length - 3 * torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(1, vocabulary, (batch, length)) * mask, "attention_mask": mask.long()}


def calibrate(model: nn.Module, sample: Tensor) -> None:
    """Sets the batch normalisations' statistics, without which the signal fades in an untrained network."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(sample)


def mask_rcnn() -> Subject:
    """Anchors, TopK, NonMaxSuppression, RoiAlign over a pyramid, and outputs whose sizes depend on the image."""
    from torchvision.models.detection import MaskRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
    from torchvision.models.detection.mask_rcnn import MaskRCNNHeads

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d)
    calibrate(backbone, 4 * torch.rand(2, 3, 128, 128) - 2)
    limits = {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 40, "box_detections_per_img": 10}
    detector = MaskRCNN(backbone, 5, min_size=160, max_size=224, mask_head=MaskRCNNHeads(256, (256,), 1), **limits)
    # Scores that lie far apart keep rounding from changing the order of the boxes.
    for scorer in (detector.rpn.head.cls_logits, detector.roi_heads.box_predictor.cls_score):
        nn.init.normal_(scorer.weight, std=0.05)
    outputs = ("boxes", "labels", "scores", "masks")

    def forward(layers: nn.ModuleList, image: Tensor) -> tuple[Tensor, ...]:
        found = layers[0]([image])[0]
        return tuple(found[name] for name in outputs)

    cases = {name: {"image": torch.rand(3, 160, 224)} for name in ("first", "second")}
    return Subject(Composed(forward, detector), cases, {"image": {}}, outputs)


def region_detector() -> Subject:
    """A two-stage detector as people write one: a threshold, NonMaxSuppression and RoiAlign, at any image size."""
    from torchvision import ops

    def forward(layers: nn.ModuleList, image: Tensor) -> tuple[Tensor, Tensor]:
        trunk, proposer, classifier = layers
        features = trunk(image)
        cells = 8 * proposer(features)[0].flatten(1).T
        rows, columns = torch.meshgrid(torch.arange(features.shape[2]), torch.arange(features.shape[3]), indexing="ij")
        centres, reach = 8.0 * torch.stack([columns, rows], -1).reshape(-1, 2), 48 * cells[:, 1:].sigmoid()
        boxes, scores = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1), cells[:, 0]
        likely = scores > scores.mean()
        boxes = boxes[likely][ops.nms(boxes[likely], scores[likely], 0.4)]
        regions = ops.roi_align(features, functional.pad(boxes, (1, 0)), 7, 1 / 8, 2, aligned=True)
        return boxes, classifier(regions).softmax(1)

    stages = [ops.Conv2dNormActivation(a, b, stride=2) for a, b in ((3, 32), (32, 64), (64, 128))]
    trunk = nn.Sequential(*stages)
    calibrate(trunk, torch.rand(2, 3, 64, 64))
    classifier = nn.Sequential(nn.Flatten(), nn.Linear(128 * 49, 256), nn.ReLU(), nn.Linear(256, 21))
    model = Composed(forward, trunk, nn.Conv2d(128, 5, 1), classifier)
    axes = {"image": {2: "height", 3: "width"}}
    return Subject(model, images((1, 96, 128), (1, 150, 203)), axes, ["boxes", "classes"])


def speech_lstm() -> Subject:
    """A CTC recogniser: a strided convolution and two bidirectional LSTM layers."""

    def forward(layers: nn.ModuleList, mel: Tensor) -> Tensor:
        front, lstm, head = layers
        return head(lstm(front(mel).permute(2, 0, 1))[0]).log_softmax(-1)

    front = nn.Sequential(nn.Conv1d(80, 256, 5, stride=2, padding=2), nn.Hardtanh(0, 20))
    model = Composed(forward, front, nn.LSTM(256, 256, 2, bidirectional=True), nn.Linear(512, 29))
    cases = {f"b{n}t{t}": {"mel": torch.randn(n, 80, t)} for n, t in ((2, 12), (1, 201))}
    return Subject(model, cases, {"mel": {0: "batch", 2: "frames"}}, ["log_probabilities"])


def text_gru() -> Subject:
    """A language model whose state goes in and comes out."""

    def forward(layers: nn.ModuleList, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        embedding, gru, head = layers
        steps, state = gru(embedding(ids), state)
        return head(steps), state

    model = Composed(forward, nn.Embedding(4000, 256), nn.GRU(256, 512, 2, batch_first=True), nn.Linear(512, 4000))
    cases = {
        f"b{n}s{s}": {"ids": torch.randint(4000, (n, s)), "state": torch.randn(2, n, 512)} for n, s in ((3, 7), (1, 40))
    }
    return Subject(model, cases, {"ids": {0: "batch", 1: "sequence"}, "state": {1: "batch"}}, ["logits", "next_state"])


def unet() -> Subject:
    """Goes up once by ConvTranspose and once by Resize, and pads to meet skips of odd sizes."""

    def block(inputs: int, outputs: int) -> nn.Module:
        first = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
        second = nn.Conv2d(outputs, outputs, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(*first, second, nn.InstanceNorm2d(outputs, affine=True), nn.PReLU(outputs))

    def forward(layers: nn.ModuleList, image: Tensor) -> Tensor:
        top, middle, bottom, up, middle_again, top_again, head = layers
        fine = top(image)
        coarse = middle(functional.max_pool2d(fine, 2))
        x = up(bottom(functional.max_pool2d(coarse, 2)))
        x = functional.pad(x, (0, coarse.shape[3] - x.shape[3], 0, coarse.shape[2] - x.shape[2]))
        x = functional.interpolate(middle_again(torch.cat([coarse, x], 1)), fine.shape[2:], mode="bilinear")
        return head(top_again(torch.cat([fine, x], 1)))

    down, up = [block(3, 32), block(32, 64), block(64, 128)], [block(128, 64), block(96, 32), nn.Conv2d(32, 4, 1)]
    model = Composed(forward, *down, nn.ConvTranspose2d(128, 64, 2, stride=2), *up)
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    return Subject(model, images((2, 50, 70), (1, 128, 97)), axes, ["segments"])


def warping_upscaler() -> Subject:
    """Video super-resolution in small: a flow field, GridSample, a pixel shuffle and a bicubic Resize."""

    def forward(layers: nn.ModuleList, image: Tensor) -> Tensor:
        encoder, flow, decoder = layers
        features = encoder(image)
        rows, columns = (torch.arange(size) * 2 / (size - 1) - 1 for size in image.shape[2:])
        grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1) + flow(features).permute(0, 2, 3, 1)
        warped = functional.grid_sample(features, grid, padding_mode="border", align_corners=True)
        return decoder(warped) + functional.interpolate(image, scale_factor=2, mode="bicubic")

    encoder = nn.Sequential(nn.Conv2d(3, 64, 5, padding=2), nn.LeakyReLU(0.1))
    decoder = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ELU(), nn.Conv2d(64, 12, 1), nn.PixelShuffle(2))
    model = Composed(forward, encoder, nn.Conv2d(64, 2, 3, padding=2, dilation=2), decoder)
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    return Subject(model, images((2, 24, 40), (1, 90, 61)), axes, ["upscaled"])


def classifier(name: str, **config: Any) -> Subject:
    import timm

    model = Composed(lambda layers, image: layers[0](image), timm.create_model(name, **config))
    return Subject(model, images((2, 224, 224), (1, 224, 224)), {"image": {0: "batch"}}, ["logits"])


def convnext() -> Subject:
    """Large depthwise filters, channels-last layers and global response normalisation."""
    subject = classifier("convnextv2_pico", depths=(1, 1, 2, 1))
    for name, parameter in subject.model.named_parameters():
        if ".grn." in name:  # They start at zero, which would hide the layer.
            nn.init.normal_(parameter, std=0.5)
    return subject


def swin() -> Subject:
    """Attention in shifted windows, with relative positions."""
    return classifier("swin_tiny_patch4_window7_224", depths=(2, 2, 2), num_heads=(3, 6, 12))


def t5() -> Subject:
    """An encoder and a decoder, with cross-attention and bucketed relative positions."""
    from transformers import T5Config, T5ForConditionalGeneration

    def forward(layers: nn.ModuleList, ids: Tensor, mask: Tensor, answer: Tensor) -> Tensor:
        return layers[0](input_ids=ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits

    config = T5Config(vocab_size=4000, d_ff=1024, num_layers=2, feed_forward_proj="gated-gelu")
    cases = {
        f"b{n}s{s}t{t}": {**padded_text(n, s, 4000), "decoder_input_ids": torch.randint(4000, (n, t))}
        for n, s, t in ((2, 11, 5), (1, 150, 33))
    }
    source, target = {0: "batch", 1: "source"}, {0: "batch", 1: "target"}
    axes = {"input_ids": source, "attention_mask": source, "decoder_input_ids": target}
    return Subject(Composed(forward, T5ForConditionalGeneration(config)), cases, axes, ["logits"])


def gpt2() -> Subject:
    """A causal decoder with learned positions."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def forward(layers: nn.ModuleList, ids: Tensor, mask: Tensor) -> Tensor:
        return layers[0](input_ids=ids, attention_mask=mask, use_cache=False).logits

    config = GPT2Config(vocab_size=4000, n_embd=384, n_head=6, n_layer=2, bos_token_id=0, eos_token_id=0)
    cases = {f"b{n}s{s}": padded_text(n, s, 4000) for n, s in ((2, 11), (1, 100))}
    axes = dict.fromkeys(("input_ids", "attention_mask"), {0: "batch", 1: "sequence"})
    return Subject(Composed(forward, GPT2LMHeadModel(config)), cases, axes, ["logits"])


def wav2vec2() -> Subject:
    """Strided convolutions over raw audio, a wide grouped convolution for positions, and a transformer."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536, "conv_dim": (256,) * 7}
    network = Wav2Vec2ForCTC(Wav2Vec2Config(num_hidden_layers=2, **sizes))
    cases = {f"b{n}t{t}": {"audio": torch.randn(n, t)} for n, t in ((2, 4000), (1, 24001))}
    model = Composed(lambda layers, audio: layers[0](audio).logits, network)
    return Subject(model, cases, {"audio": {0: "batch", 1: "samples"}}, ["logits"])


SUBJECTS = (
    convnext,
    gpt2,
    mask_rcnn,
    region_detector,
    speech_lstm,
    swin,
    t5,
    text_gru,
    unet,
    warping_upscaler,
    wav2vec2,
)


def export(subject: Subject, exporter: str, folder: Path) -> None:
    """The folder appears only once it is complete."""
    staging, sample = folder.parent / ".partial" / folder.name, next(iter(subject.cases.values()))
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    options: dict[str, Any] = {"input_names": list(sample), "output_names": list(subject.outputs)}
    if exporter == "dynamo":
        options.update(dynamo=True, verbose=False, dynamic_shapes=(tuple(subject.axes[name] for name in sample),))
    else:
        options.update(dynamo=False, dynamic_axes=subject.axes)
    torch.onnx.export(subject.model.eval(), tuple(sample.values()), staging / "model.onnx", **options)
    for case, feed in subject.cases.items():
        np.savez(staging / f"{case}.npz", **{name: tensor.numpy() for name, tensor in feed.items()})
    staging.rename(folder)


def main() -> int:
    subjects = {build.__name__.replace("_", "-"): build for build in SUBJECTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(subjects)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in subjects]:
        parser.error(f"there is no model named {', '.join(unknown)}")

    torch.set_grad_enabled(False)
    failures = 0
    for name in args.names or subjects:
        for exporter in EXPORTERS:
            folder = args.out_dir / f"{name}-{exporter}"
            if folder.exists() or folder.name in IMPOSSIBLE:
                continue
            torch.manual_seed(0)
            try:
                export(subjects[name](), exporter, folder)
                print(f"{folder.name}: ready", flush=True)
            except Exception:
                traceback.print_exc()
                print(f"{folder.name}: FAILED", flush=True)
                failures += 1
    shutil.rmtree(args.out_dir / ".partial", ignore_errors=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
