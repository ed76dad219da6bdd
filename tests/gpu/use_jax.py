import jax
import jax.numpy as jnp

assert jax.default_backend() == "gpu"
x = jnp.arange(64 * 64, dtype=jnp.float32).reshape(64, 64) % 7
print(jax.jit(lambda x: (x @ x.T + 1).max())(x))
