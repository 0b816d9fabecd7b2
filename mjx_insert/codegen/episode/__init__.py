"""A whole episode and its gradient as one compiled kernel.

`gradient.fuse_gradient` traces an objective. `staging` leaves what does not depend on the weights
to XLA, and records the rest as a `program`. `bytecode` adds the adjoint and encodes both for
runtime/vm.h, which `cpu` or `cuda` compiles.
"""
