"""A controller as files for other programs: self-contained C99, and an ONNX model.

Programs are written against these files' interface, so it may grow but must never change.
"""
