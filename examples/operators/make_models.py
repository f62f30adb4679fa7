"""Writes the two small models of the custom-operator examples, beside this file. Needs `onnx`."""

from pathlib import Path

import onnx

HEADER = '<ir_version: 9, opset_import: ["" : 17, "demo" : 1]>'

MODELS = {
    "second_difference": """
        second_difference (float[batch, n] x) => (float[batch, m] y) {
            curvature = demo.SecondDifference <step = 0.5> (x)
            y = Relu(curvature)
        }""",
    "largest": """
        largest (float[batch, n] x) => (float[batch, 2] y) {
            magnitudes = Abs(x)
            y = demo.Largest <k = 2> (magnitudes)
        }""",
}

for name, text in MODELS.items():
    onnx.save(onnx.parser.parse_model(HEADER + text), Path(__file__).with_name(f"{name}.onnx"))
