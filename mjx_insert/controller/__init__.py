"""The deployed controller: one control law, which runs as NumPy, JAX, generated C and ONNX.

`policy` is one step of that law. It joins the seat's `estimator`, the `features`, the `mlp` and one
of the `interfaces`. `guard` checks the step's inputs, and `control_step` traces both into C.
`runtime` and `compiled` are the objects that a user calls. Only `export` imports JAX.
"""
