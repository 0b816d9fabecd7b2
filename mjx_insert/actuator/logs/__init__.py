"""Readers for the logs of real arms. They import neither JAX nor MuJoCo.

Each file format has a reader module, which converts its channels to SI units and builds a `Log`
with `log.clean_channels`. `reading.read_log` chooses the reader.
"""
