"""Fits a line with JAX."""

import jax
import jax.numpy as jnp

points = jax.random.normal(jax.random.key(0), (256, 64))
wanted = points @ jnp.arange(64.0)
gradient = jax.jit(jax.grad(lambda weights: jnp.mean((points @ weights - wanted) ** 2)))
weights = jnp.zeros(64)
for _ in range(300):
    weights -= 0.1 * gradient(weights)
assert jnp.abs(weights - jnp.arange(64.0)).max() < 0.5
assert abs(jnp.fft.fft(weights)[0] - 2016) < 10
