"""Writes likely.onnx beside this file: the places of the scores that pass a threshold. Needs `onnx`."""

from pathlib import Path

import onnx

TEXT = """
    <ir_version: 9, opset_import: ["" : 17]>
    likely (float[n] scores, float threshold) => (int64[1, found] places) {
        passes = Greater(scores, threshold)
        places = NonZero(passes)
    }"""

onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("likely.onnx"))
