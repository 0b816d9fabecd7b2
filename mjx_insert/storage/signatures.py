"""Fingerprints of functions and of data, with which resuming detects that they have changed.

A function cannot be stored, so its signature is stored instead. A signature has two parts. The
digest is a hash of the program that JAX traces. It shows any change, but also differs between
machines and between versions of JAX. The values are results at fixed inputs, which agree between
machines up to rounding. The values are always compared, and the digest only on the machine and
software that made it.
"""

import hashlib
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from mjx_insert.storage.formats import Signature

_PACKAGES = ("mjx-insert", "jax", "jaxlib", "mujoco", "numpy", "optax")


def sign_function(
    function: Callable[..., PyTree], calls: Sequence[tuple[PyTree, ...]]
) -> Signature:
    """Return the signature of a pure JAX function, from the arguments of a few calls."""
    return _sign_program(function, function, calls)


def sign_loss(loss: Callable[..., Array], calls: Sequence[tuple[PyTree, ...]]) -> Signature:
    """Return the signature of a loss, whose digest also covers the first argument's gradient."""
    return _sign_program(loss, jax.value_and_grad(loss), calls)


def sign_data(arrays: Sequence[ArrayLike], text: str = "") -> Signature:
    """Return the signature of arrays. The `text` enters only its digest."""
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return _signature(digest.hexdigest(), arrays)


def sign_text(text: str) -> Signature:
    """Return the signature of a text, which must be the same on every machine."""
    return Signature(values=[hashlib.sha256(text.encode()).hexdigest()])


def _sign_program(
    function: Callable[..., PyTree],
    traced: Callable[..., PyTree],
    calls: Sequence[tuple[PyTree, ...]],
) -> Signature:
    """Return a signature with the values of `function`, and the digest of `traced`."""
    # The wrappers keep the function's name out of the program, and JAX's cache out of the way: it
    # would not notice that a global which the function reads has changed.
    with jax.default_matmul_precision("highest"):
        evaluate = jax.jit(lambda *arguments: function(*arguments))
        results = [evaluate(*arguments) for arguments in calls]
        program = jax.jit(lambda *arguments: traced(*arguments)).lower(*calls[0]).as_text()
    return _signature(hashlib.sha256(program.encode()).hexdigest(), jax.tree.leaves(results))


def _signature(digest: str, arrays: Sequence[ArrayLike]) -> Signature:
    machine = (platform.node(), jax.default_backend(), jax.config.jax_enable_x64)
    software = [version(name) for name in _PACKAGES]
    return Signature(
        values=[_summary(array) for array in arrays],
        digest=digest,
        platform=hashlib.sha256(repr((machine, software)).encode()).hexdigest()[:16],
    )


def _summary(array: ArrayLike) -> float:
    """Reduce an array to a weighted mean that depends on signs and order. Keep a scalar as is."""
    values = np.nan_to_num(np.asarray(array, float), posinf=1e30, neginf=-1e30).ravel()
    if len(values) <= 1:
        return float(values.sum())
    weights = 1.5 + np.sin(np.arange(len(values)))
    # No term is negative, so none cancel, and rounding stays small beside the result.
    return float(np.mean(weights * (values + 2 * abs(values))))
