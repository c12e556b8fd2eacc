"""Every routine beside stock JAX on one device, over sizes, types and batches.

    python benchmarks/sweep.py run results.jsonl [--routines qr svd] [--types float32] ...
    python benchmarks/sweep.py plot results.jsonl picture.svg

`run` adds a line to the file for each point. A routine's sizes end once a call takes too long, or
no longer fits the device.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jobs import Function

# isort: split
import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
from common import build, header, median_seconds, row, timed
from meshla import linalg

TYPES = ["float32", "float64", "complex64", "complex128"]
SHAPES = [f"1x{64 << i}" for i in range(10)] + ["4096x32", "1024x64", "256x256", "64x1024"]
# No ratio should lie below the floor once a call takes this many seconds.
FLOOR, NOTICED = 0.9, 1e-3

# After a call of so many seconds, a second one would tell little more.
LONG = 0.5

Routine = Callable[[jax.Array, jax.Array], Any]
Point = tuple[str, str, int, int]  # the routine, the type, the number of matrices and their size


def _alike(name: str, module: Any = jnp.linalg, **options: Any) -> tuple[Routine, Routine]:
    ours, stock = (functools.partial(getattr(it, name), **options) for it in (linalg, module))
    if name in ("solve", "solve_triangular", "lstsq"):
        return ours, stock
    return lambda a, b: ours(a), lambda a, b: stock(a)


def _for_each(routines: tuple[Routine, Routine]) -> tuple[Routine, Routine]:
    """For a routine of JAX's that takes no batch."""
    ours, stock = routines
    return ours, lambda a, b: (jax.vmap(stock) if a.ndim > 2 else stock)(a, b)


# Each is the kind of matrix, meshla's call and stock JAX's.
ROUTINES: dict[str, tuple[str, Routine, Routine]] = {
    "cholesky": ("random", *_alike("cholesky")),
    "solve, pos": ("random", *_alike("solve", jsl, assume_a="pos")),
    "solve": ("general", *_alike("solve")),
    "solve_triangular": ("random", *_alike("solve_triangular", jsl)),
    "inv": ("general", *_alike("inv")),
    "slogdet": ("general", *_alike("slogdet")),
    "lu": ("general", *_for_each(_alike("lu", jsl, permute_l=True))),
    "qr": ("general", *_alike("qr")),
    "lstsq": ("general", *_for_each(_alike("lstsq"))),
    "eigh": ("random", *_alike("eigh")),
    "eigvalsh": ("random", *_alike("eigvalsh")),
    "svd": ("general", *_alike("svd")),
    "polar": ("general", *_for_each(_alike("polar", jsl))),
    "matmul": ("general", lambda a, b: linalg.matmul(a, a), lambda a, b: a @ a),
    "gram": ("general", lambda a, b: linalg.gram(a), lambda a, b: a @ a.conj().mT),
}


def operands(kind: str, count: int, n: int, dtype: str) -> tuple[jax.Array, jax.Array]:
    a = build(kind, n, dtype)
    if count > 1:
        a = a * jnp.linspace(1, 2, count, dtype=dtype)[:, None, None]
    return a, jnp.ones((*a.shape[:-1], 1), dtype)


@functools.cache
def maker(*arguments: Any) -> Any:
    return jax.jit(functools.partial(operands, *arguments)).lower().compile()


def compile_point(point: Point) -> list[Function]:
    """What makes the operands, meshla's program and stock JAX's."""
    name, dtype, count, n = point
    kind, *routines = ROUTINES[name]
    given = jax.eval_shape(functools.partial(operands, kind, count, n, dtype))
    return [maker(kind, count, n, dtype), *(jax.jit(f).lower(*given).compile() for f in routines)]


def compile_points(options: argparse.Namespace) -> dict[Point, list[Function]]:
    shapes = [tuple(map(int, shape.split("x"))) for shape in options.shapes]
    shapes.sort(key=lambda shape: (shape[0] > 1, shape[1]))
    points = [(a, b, *c) for a, b, c in itertools.product(options.routines, options.types, shapes)]
    with ThreadPoolExecutor() as pool:
        return dict(zip(points, pool.map(compile_point, points), strict=True))


def seconds(program: Function, arrays: Any, budget: float, warm: bool) -> float:
    """The median of the calls that fill the budget, after one that warms up."""
    first = timed(program, arrays)[0]
    return first if warm and first >= LONG else median_seconds(program, arrays, budget, most=19)


def time_points(programs: dict[Point, list[Function]], options: argparse.Namespace) -> None:
    header("routine", "type", "batch", "n", "stock, ms", "meshla, ms", "ratio")
    for _, series in itertools.groupby(programs, lambda point: (*point[:2], point[2] > 1)):
        for done, point in enumerate(series):
            make, *routines = programs[point]
            try:
                arrays = make()
                ours, stock = (seconds(it, arrays, options.budget, done > 0) for it in routines)
            except jax.errors.JaxRuntimeError as error:
                row(*point, str(error).splitlines()[0])
                break
            finally:
                arrays = None
            line = dict(zip(("routine", "type", "count", "n"), point, strict=True))
            line |= {"meshla": ours, "stock": stock, "device": jax.devices()[0].device_kind}
            with options.results.open("a") as file:
                print(json.dumps(line), file=file)
            row(*point, f"{1e3 * stock:.3g}", f"{1e3 * ours:.3g}", f"{stock / ours:.2f}")
            if max(ours, stock) > options.longest:
                break


def run(options: argparse.Namespace) -> None:
    time_points(compile_points(options), options)


def plot(options: argparse.Namespace) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.lines import Line2D

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "meshla", "font.size": 8})
    lines = map(json.loads, options.results.read_text().splitlines())
    points = {(p["routine"], p["type"], p["n"], p["count"]): p for p in lines}
    names = [name for name in ROUTINES if any(key[0] == name for key in points)]
    rows = -(-len(names) // 5)
    figure, grid = plt.subplots(
        rows, 5, figsize=(10, 2 * rows + 0.6), sharex=True, layout="constrained"
    )
    for axes, name in itertools.zip_longest(grid.flat, names):
        axes.set(xscale="log", yscale="log", title=name, visible=name is not None)
        axes.axhline(FLOOR, color="grey", linewidth=0.8)
        for (i, dtype), batched in itertools.product(enumerate(TYPES), (False, True)):
            keys = sorted(k for k in points if k[:2] == (name, dtype) and (k[3] > 1) == batched)
            line, color = [points[key] for key in keys], f"C{i}"
            x, y = [p["n"] for p in line], [p["stock"] / p["meshla"] for p in line]
            fills = [color if p["meshla"] > NOTICED else "white" for p in line]
            axes.plot(x, y, ":" if batched else "-", color=color, linewidth=1)
            axes.scatter(x, y, 12, fills, marker="s" if batched else "o", edgecolors=color)
        limits, ticks = (0.4, max(axes.get_ylim()[1], 5)), [0.5, 1, 2, 4, 10, 30, 100, 300]
        axes.set(yticks=ticks, yticklabels=[f"{tick:g}" for tick in ticks])
        axes.set_yticks([], minor=True)
        axes.set_ylim(limits)
    types = {p["type"] for p in points.values()}
    keys = [Line2D([], [], color=f"C{i}", label=t) for i, t in enumerate(TYPES) if t in types]
    keys += [
        Line2D([], [], color="k", linestyle=":", marker="s", label="a batch"),
        Line2D([], [], color="k", linestyle="", marker="o", mfc="white", label="under 1 ms"),
        Line2D([], [], color="grey", label=str(FLOOR)),
    ]
    devices = ", ".join(sorted({p["device"] for p in points.values()}))
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.supxlabel(f"n, on one device ({devices})")
    figure.supylabel("stock JAX's time over meshla's")
    figure.savefig(options.picture, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    running, plotting = commands.add_parser("run"), commands.add_parser("plot")
    for command, action in (running, run), (plotting, plot):
        command.add_argument("results", type=Path)
        command.set_defaults(action=action)
    running.add_argument("--routines", nargs="+", choices=ROUTINES, default=list(ROUTINES))
    running.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    running.add_argument("--shapes", nargs="+", default=SHAPES, help="each is COUNTxN")
    running.add_argument("--longest", type=float, default=5, help="seconds of a call")
    running.add_argument("--budget", type=float, default=0.3, help="seconds for timing a point")
    plotting.add_argument("picture", type=Path)
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
