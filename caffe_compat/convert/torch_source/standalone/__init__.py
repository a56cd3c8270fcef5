"""What only a training script needs. The rest of it is copied from this package's own modules.

A script gets each definition that it uses, with those that they use in turn. So all of these may
need only torch, numpy and the standard library, and their names must not clash.
"""
