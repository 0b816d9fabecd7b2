"""One JAX function as compiled code: a kernel of its own, or a routine of an episode's kernel."""
