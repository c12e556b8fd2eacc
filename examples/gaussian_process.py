"""Fits an exact Gaussian process to the Mauna Loa CO2 record on a 2 x 2 grid, and plots it.

    python examples/gaussian_process.py [plot.png]

The weekly record (Keeling and Whorf, 1958 to 2001) ships with statsmodels.
"""

from __future__ import annotations

import sys

import jax
import jax.numpy as jnp
import meshla
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from matplotlib.figure import Figure
from statsmodels.datasets import co2

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
grid = NamedSharding(Mesh(np.array(devices[:4]).reshape(2, 2), ("x", "y")), P("x", "y"))
NOISE = 0.3**2  # ppm^2


def kernel(s: jax.Array, t: jax.Array) -> jax.Array:
    """A slow trend, a yearly cycle that drifts, and irregular years."""
    d = s - t
    trend = 60**2 * jnp.exp(-0.5 * (d / 60) ** 2)
    seasons = 2.5**2 * jnp.exp(-0.5 * (d / 90) ** 2 - jnp.sin(jnp.pi * d) ** 2)
    irregular = 0.7**2 / (1 + (d / 1.2) ** 2)
    return trend + seasons + irregular


@jax.jit
def fit(years: jax.Array, y: jax.Array, future: jax.Array) -> dict[str, jax.Array]:
    k = kernel(years[:, None], years[None, :]) + NOISE * jnp.eye(len(y))
    factor = meshla.linalg.cho_factor(k, sharding=grid)
    weights = factor.solve(y)
    cross = kernel(years[:, None], future[None, :])
    return {
        "info": factor.info,
        "residual": jnp.linalg.norm(k @ weights - y) / jnp.linalg.norm(y),
        "likelihood": -0.5 * (y @ weights + factor.slogdet()[1] + len(y) * jnp.log(2 * jnp.pi)),
        "mean": weights @ cross,
        "deviation": jnp.sqrt(kernel(future, future) + NOISE - (factor.whiten(cross) ** 2).sum(0)),
    }


def main(path: str) -> None:
    record = co2.load_pandas().data["co2"].dropna()
    years = np.asarray(record.index.year + (record.index.dayofyear - 1) / 365.25)
    level, future = record.mean(), np.linspace(1958, 2015, 1200)
    result = jax.device_get(fit(years, record.to_numpy() - level, future))
    if result["info"]:
        sys.exit(f"The kernel matrix is not positive definite at row {result['info']}.")
    print(f"{len(years)} measurements on a 2 x 2 grid of {devices[0].platform} devices")
    print(f"relative residual  {result['residual']:.1e}")
    print(f"log likelihood     {result['likelihood']:.1f}")

    mean, band = result["mean"] + level, 2 * result["deviation"]
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(future, mean - band, mean + band, alpha=0.3, label="two standard deviations")
    axes.plot(future, mean, linewidth=0.8, label="posterior mean")
    axes.plot(years, record, "k.", markersize=1, label="weekly measurements")
    axes.set(xlabel="year", ylabel="CO₂, ppm", title="Mauna Loa")
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=130)
    print(f"plot               {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "co2.png")
