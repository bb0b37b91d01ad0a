"""The names of the files in a bundle directory."""

MANIFEST_FILE = "bundle.json"
GRAPH_FILE = "network.onnx"
QUANTIZED_GRAPH_FILE = "network-int8.onnx"
WEIGHTS_FILE = "weights.safetensors"
DETECTOR_FILE = "detector.safetensors"
REFERENCE_FILE = "reference.safetensors"
LIBRARY_FILE = "library.safetensors"
