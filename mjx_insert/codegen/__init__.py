"""Code generation: small JAX and NumPy functions as straight-line C, with their derivatives.

`graph` traces a function into scalar operations, differentiates them and prints them as C. `fuse`
runs one function as a kernel, and `episode` a whole episode with its gradient. `runtime` holds the
hand-written C around the generated code, which `compiler` and `build` compile and load.
"""
