"""What Caffe's forks added, a folder to a fork. The core finds them here, and names none.

A folder has the fork's fields in `fork.proto`, and may have a `layers` and a `solver` module.
docs/forks.md says how to add one.
"""
