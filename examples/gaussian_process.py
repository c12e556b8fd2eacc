"""Fits an exact Gaussian process to the Mauna Loa CO2 record on a 2 x 2 grid, and plots it.

    python examples/gaussian_process.py [plot.png]

The hyperparameters follow the likelihood's gradient. The weekly record (Keeling and Whorf, 1958 to
2001) ships with statsmodels.
"""

from __future__ import annotations

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from matplotlib.figure import Figure
from meshla import linalg
from statsmodels.datasets import co2

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
grid = NamedSharding(Mesh(np.array(devices[:4]).reshape(2, 2), ("x", "y")), P("x", "y"))

FIRST_GUESS = {
    "trend, ppm": 50.0,
    "trend, years": 50.0,
    "seasons, ppm": 2.0,
    "seasons' drift, years": 100.0,
    "irregular, ppm": 1.0,
    "irregular, years": 1.0,
    "noise, ppm": 0.5,
}


def kernel(parameters: jax.Array, s: jax.Array, t: jax.Array) -> jax.Array:
    """A slow trend, a yearly cycle that drifts, and irregular years."""
    trend, trend_years, seasons, drift_years, irregular, irregular_years, _ = parameters
    d = s - t
    # sin(pi d), with one sine a point and none for each pair.
    phase = jnp.sin(jnp.pi * s) * jnp.cos(jnp.pi * t) - jnp.cos(jnp.pi * s) * jnp.sin(jnp.pi * t)
    return (
        trend**2 * jnp.exp(-0.5 * (d / trend_years) ** 2)
        + seasons**2 * jnp.exp(-0.5 * (d / drift_years) ** 2 - phase**2)
        + irregular**2 / (1 + (d / irregular_years) ** 2)
    )


def covariance(parameters: jax.Array, years: jax.Array) -> jax.Array:
    k = linalg.from_function(functools.partial(kernel, parameters), years, sharding=grid)
    return linalg.add_diagonal(k, parameters[-1] ** 2, sharding=grid)


@jax.jit
@jax.value_and_grad
def loss(logarithms: jax.Array, years: jax.Array, y: jax.Array) -> jax.Array:
    """The negative log likelihood of a measurement. One factor serves it and its gradient."""
    factor = linalg.cho_factor(covariance(jnp.exp(logarithms), years), sharding=grid)
    return 0.5 * ((y @ factor.solve(y) + factor.slogdet()[1]) / len(y) + jnp.log(2 * jnp.pi))


@jax.jit
def predict(
    parameters: jax.Array, years: jax.Array, y: jax.Array, future: jax.Array
) -> dict[str, jax.Array]:
    k = covariance(parameters, years)
    factor = linalg.cho_factor(k, sharding=grid)
    weights = factor.solve(y)
    cross = linalg.from_function(
        functools.partial(kernel, parameters), years, future, sharding=grid
    )
    prior = kernel(parameters, future, future) + parameters[-1] ** 2
    residual = linalg.matmul(k, weights, sharding=grid) - y
    return {
        "info": factor.info,
        "residual": jnp.linalg.norm(residual) / jnp.linalg.norm(y),
        "mean": linalg.matmul(weights, cross, sharding=grid),
        "deviation": jnp.sqrt(prior - (factor.whiten(cross) ** 2).sum(0)),
    }


def fit(years: np.ndarray, y: np.ndarray) -> np.ndarray:
    start = np.log(list(FIRST_GUESS.values()))
    # Within these bounds the matrix stays positive definite in floating point.
    bounds = scipy.optimize.Bounds(start - 3, start + 3)
    best = scipy.optimize.minimize(
        loss, start, (years, y), "L-BFGS-B", jac=True, bounds=bounds, options={"gtol": 1e-3}
    )
    before, after = (-len(y) * value for value in (loss(start, years, y)[0], best.fun))
    print(f"{'log likelihood':24}{before:.1f} at first, {after:.1f} after {best.nfev} gradients")
    for name, value in zip(FIRST_GUESS, np.exp(best.x), strict=True):
        print(f"{name:24}{value:.3g}")
    return np.exp(best.x)


def main(path: str) -> None:
    record = co2.load_pandas().data["co2"].dropna()
    years = np.asarray(record.index.year + (record.index.day_of_year - 1) / 365.25)
    level, future = record.mean(), np.linspace(1958, 2015, 1200)
    y = record.to_numpy() - level
    print(f"{len(years)} measurements on a 2 x 2 grid of {devices[0].platform} devices")
    result = jax.device_get(predict(fit(years, y), years, y, future))
    if result["info"]:
        sys.exit(f"The kernel matrix is not positive definite at row {result['info']}.")
    print(f"{'relative residual':24}{result['residual']:.1e}")

    mean, band = result["mean"] + level, 2 * result["deviation"]
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(future, mean - band, mean + band, alpha=0.3, label="two standard deviations")
    axes.plot(future, mean, linewidth=0.8, label="posterior mean")
    axes.plot(years, record, "k.", markersize=1, label="weekly measurements")
    axes.set(xlabel="year", ylabel="CO₂, ppm", title="Mauna Loa")
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=130)
    print(f"{'plot':24}{path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "co2.png")
