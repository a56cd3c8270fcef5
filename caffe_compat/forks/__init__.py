"""What Caffe's forks added, a folder to a fork. The core finds them here, and names none.

A folder has the fork's fields in `fork.proto`, and may have the modules `layers`, `solver`,
`onnx` and `engine`. docs/forks.md says how to add one.
"""
