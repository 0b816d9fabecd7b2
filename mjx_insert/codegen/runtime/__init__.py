"""The hand-written C around generated code. Each kernel's source has these headers pasted in.

| Header | Its job | Kernels |
|---|---|---|
| `ffi.h` | Helpers for handlers of XLA's FFI | all |
| `simd.h` | Arithmetic on SIMD vectors, with an episode in each lane | CPU |
| `thread_pool.h` | The process's one thread pool | CPU |
| `fuse_handler.h` | A fused function over a batch | `fuse` |
| `vm.h`, `dense.h` | The virtual machine that runs an episode, and its dense layer | episode |
| `cpu_reductions.h`, `cpu_handler.h` | Sums across lanes, and a batch of episodes | episode, CPU |
| `cuda_warp.h`, `cuda_handler.h` | Arithmetic and sums on a warp, and the launch | episode, CUDA |
| `threefry.h` | The hash behind JAX's random numbers | episode, CPU |
"""

from pathlib import Path


def read_headers(*names: str) -> str:
    """Return the text of these files of this folder, one after another."""
    return "\n".join((Path(__file__).parent / name).read_text() for name in names)
