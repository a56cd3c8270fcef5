"""The maths of the layers, as functions and modules with typed options.

Training, `to_torch` and ONNX run this code, and exported source is given copies of it. So it may
import only torch, the standard library and its own modules, and no two of its names may be equal.
"""
