"""A whole episode and its gradient as one compiled kernel.

`gradient.fuse_gradient` traces an objective. `staging` leaves the part that does not depend on the
weights (the trained parameters) to XLA, and records the rest as a `program`. `bytecode` adds the
adjoint (the backward pass) and encodes both passes for the virtual machine in runtime/vm.h, which
`cpu` or `cuda` compiles.
"""
