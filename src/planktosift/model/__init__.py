"""The bundle, a trained model as one directory, and its engines. Only ONNX export and the GPU engine import torch."""
