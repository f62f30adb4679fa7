"""Holds compiled models against the interpreter and onnxruntime, on seeded random graphs, and shrinks what fails."""
