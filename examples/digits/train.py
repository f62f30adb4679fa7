"""Trains the digit classifier, and writes model.onnx and the sample inputs beside this file.

    pip install -r examples/digits/requirements.txt && python examples/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998),
from the UCI Machine Learning Repository: 1,797 images of 8 by 8 pixels, each pixel from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
FULL_INK = 16
SAMPLES = {"three": 3, "seven": 7}


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "full_ink": FULL_INK,
        "hidden.weight": classifier.coefs_[0],
        "hidden.bias": classifier.intercepts_[0],
        "score.weight": classifier.coefs_[1],
        "score.bias": classifier.intercepts_[1],
    }
    nodes = [
        helper.make_node("Div", ["image", "full_ink"], ["scaled"], "scale"),
        helper.make_node("Flatten", ["scaled"], ["pixels"], "flatten"),
        helper.make_node("Gemm", ["pixels", "hidden.weight", "hidden.bias"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["features"], "relu"),
        helper.make_node("Gemm", ["features", "score.weight", "score.bias"], ["scores"], "score"),
        helper.make_node("Softmax", ["scores"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, held_out, train_labels, held_out_labels = train_test_split(pixels, labels, test_size=0.2, random_state=0)
    classifier = MLPClassifier([48], alpha=0.05, max_iter=1000, random_state=0).fit(train / FULL_INK, train_labels)
    model = to_onnx(classifier)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / "model.onnx")

    images = held_out.reshape(-1, 1, 8, 8).astype(np.float32)
    for name, digit in SAMPLES.items():
        np.save(FOLDER / f"{name}.npy", images[held_out_labels == digit][:1])
    (probabilities,) = ReferenceEvaluator(model).run(None, {"image": images})
    right = np.sum(np.argmax(probabilities, axis=1) == held_out_labels)
    print(f"{right} of {len(images)} held-out images are classified correctly")


if __name__ == "__main__":
    main()
