"""Projects the time of a job on many GPUs from the times of one GPU's operations.

    python benchmarks/replay.py record [TYPE N]  replays a rank of the record's job, on a GPU
    python benchmarks/replay.py fit              times a GPU's operations, and stores their costs
    python benchmarks/replay.py project          projects the record's job from those, and plots it
    python benchmarks/replay.py others           does the same for jobs in float64, with no plot
    python benchmarks/replay.py check [JOB ...]  compares the model with real runs on this CPU

It builds replay.c with CMake, unless REPLAY_PROGRAM names that program. A projection needs no GPU,
but it does need nvcc, since it follows the choices of the CUDA back end.
"""

from __future__ import annotations

import functools
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from scipy.optimize import nnls

ROOT = Path(__file__).parents[1]
COSTS = ROOT / "benchmarks/replay_costs.json"
RECORD_N, RECORD_SECONDS = 1_499_136, 654
TYPES = ("float32", "float64", "complex64", "complex128")
# The background stream's share of a busy processor, over the foreground's. On an H200
# a panel took three times as long beside an update as it did alone.
BACKGROUND_WEIGHT = {"cpu": 1.0, "cuda": 2.0}

# For each operation: seconds for a call, and for a unit of each of its two sizes.
Costs = dict[str, list[float]]


class Job(NamedTuple):
    routine: str
    dtype: str
    n: int
    rows: int
    cols: int
    tile: int = 0  # the library's own choice

    @property
    def grid(self) -> str:
        return f"{self.rows} x {self.cols}"


class Network(NamedTuple):
    """Each rank's link."""

    bytes_a_second: float = math.inf
    latency: float = 0


RECORD = Job("cholesky", "float32", RECORD_N, 8, 8, 1536)
# The record's 400 Gb/s for each GPU. The latency is a guess for a whole broadcast.
INFINIBAND = Network(400e9 / 8, 50e-6)
SLOWER = Network(100e9 / 8, 50e-6)


class Run(NamedTuple):
    seconds: float
    shard_bytes: float
    workspace_bytes: float
    message_bytes: float
    tile: float


class Prediction(NamedTuple):
    seconds: float
    work: float  # seconds of it, on all ranks together
    # When the first rank ends these phases of eigh.
    band: float
    chase: float
    values: float
    vectors: float


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


@functools.cache
def program() -> str:
    if given := os.environ.get("REPLAY_PROGRAM"):
        return given
    folder = ROOT / "build/replay"
    for options in (["-S", ROOT, "-DMESHLA_TESTS=ON", "-B"], ["--build"]):
        subprocess.run(["cmake", *options, folder], check=True, stdout=subprocess.DEVNULL)
    return str(folder / "tests/c/replay")


def output(
    mode: str, device: str, job: Job, *networks: Network, given: str = ""
) -> dict[str, list[list[str]]]:
    """The program's lines, by their first word."""
    blas = next(Path(scipy.__file__).parents[1].glob("scipy.libs/libscipy_openblas*"), "-")
    command = [program(), mode, device, job.routine, TYPES.index(job.dtype), *job[2:], blas]
    done = subprocess.run(
        [*map(str, command), *(str(x) for network in networks for x in network)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        input=given,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{mode} of {job} failed: {(done.stdout + done.stderr)[-500:]}")
    lines: dict[str, list[list[str]]] = {}
    for first, *rest in map(str.split, done.stdout.splitlines()):
        lines.setdefault(first, []).append(rest)
    return lines


def run(mode: str, device: str, job: Job, *networks: Network) -> Run:
    return Run(*map(float, output(mode, device, job, *networks)["run"][0]))


def time_operations(device: str, jobs: Iterable[Job]) -> Costs:
    timings = [t for job in jobs for t in output("time", device, job)["operation"]]
    costs = {}
    for name in sorted({t[0] for t in timings}):
        table = np.array([[1, *t[1:]] for t in timings if t[0] == name], float)
        sizes, seconds = table[:, :3], table[:, 3]
        # Long calls make the total and short ones the fixed cost, so both must count.
        weights, scales = 1 / np.sqrt(seconds + 1e-6), np.maximum(sizes.max(0), 1)
        fitted = nnls(sizes / scales * weights[:, None], seconds * weights)[0] / scales
        costs[name] = [float(f"{x:.3g}") for x in fitted * seconds.sum() / (sizes @ fitted).sum()]
    return costs


def predict(
    device: str, job: Job, costs: Costs, *networks: Network, processors: int = 0
) -> list[Prediction]:
    """For each network. Each rank has its own processor, unless fewer are given."""
    words = [processors or job.rows * job.cols, BACKGROUND_WEIGHT[device]]
    given = " ".join(map(str, words + [x for name in costs for x in (name, *costs[name])]))
    lines = output("count", device, job, *networks, given=given)["prediction"]
    return [Prediction(*map(float, line)) for line in lines]


def on_gpus(job: Job, *networks: Network) -> list[Prediction]:
    return predict("cuda", job, json.loads(COSTS.read_text())[job.dtype], *networks)


def rate(job: Job, seconds: float) -> float:
    """TFLOP/s a rank, in Cholesky."""
    return job.n**3 / 3e12 / seconds / (job.rows * job.cols)


def record(dtype: str = RECORD.dtype, n: int | str = RECORD.n) -> None:
    job = RECORD._replace(dtype=dtype, n=int(n), tile=RECORD.tile * (dtype == RECORD.dtype))
    replay = run("replay", "cuda", job)
    print(replay, f"{rate(job, replay.seconds):.0f} TFLOP/s")


def fit() -> None:
    """From the first rank of a large job of each kind."""
    jobs = [("cholesky", 98304, 4, 4), ("lu", 65536, 4, 4), ("eigh", 32768, 2, 2)]
    costs = json.loads(COSTS.read_text())
    for dtype in costs:
        costs[dtype] |= time_operations("cuda", (Job(name, dtype, *size) for name, *size in jobs))
    COSTS.write_text(json.dumps(costs, indent=2) + "\n")
    print(json.dumps(costs))


def plot(gpus: list[int], curves: dict[str, list[float]]) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "meshla"})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for label, seconds in curves.items():
        axes.loglog(gpus, seconds, "o--", label=f"projected: {label}")
    axes.loglog(64, RECORD_SECONDS, "k*", markersize=12, label="measured by JAXMg: the record")
    axes.set_xticks(gpus, map(str, gpus))
    axes.set_yticks(ticks := [10, 30, 100, 300, 1000], map(str, ticks))
    axes.minorticks_off()
    axes.set(xlabel="H200 GPUs", ylabel="seconds", title="float32 Cholesky solve: a projection")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="upper left")
    figure.savefig(ROOT / "docs/projection.svg", metadata={"Date": None})


def project() -> None:
    gpus, full, fixed = [2**i for i in range(3, 10)], [], []
    header(
        "GPUs", "grid", "largest n", "s", "TFLOP/s a GPU", "s at 100 Gb/s", "s at the record's n"
    )
    for count in gpus:
        rows = 2 ** (count.bit_length() // 2)
        whole_tiles = rows * RECORD.tile
        n = int(RECORD_N * math.sqrt(count / 64)) // whole_tiles * whole_tiles
        job = RECORD._replace(n=n, rows=rows, cols=count // rows)
        fast, slow = (p.seconds for p in on_gpus(job, INFINIBAND, SLOWER))
        full.append(fast)
        fixed.append(fast if count == 64 else math.nan)
        if count > 64:
            fixed[-1] = on_gpus(job._replace(n=RECORD_N), INFINIBAND)[0].seconds
        times = (f"{x:.0f}" for x in (fast, rate(job, fast), slow))
        row(count, job.grid, f"{n:,}", *times, f"{fixed[-1]:.0f}" if count >= 64 else "")
    plot(gpus, {"140 GB of matrix on each GPU": full, f"n = {RECORD_N:,}": fixed})


def others() -> None:
    phases = "band", "bulge chase", "eigenvalues", "their vectors", "back to A's"
    header("job", "type", "n", "grid", "s", "s at 100 Gb/s", *phases)
    for job in [
        Job("eigh", "float64", 131072, 4, 4),
        Job("eigh", "float64", 262144, 8, 8),
        Job("lu", "float64", 262144, 4, 4),
        Job("cholesky", "float64", 737280, 8, 8),
        # These three have been measured.
        Job("eigh", "float64", 16384, 1, 1),
        Job("lu", "float64", 32768, 1, 1),
        Job("cholesky", "float64", 49152, 1, 1),
    ]:
        fast, slow = on_gpus(job, INFINIBAND, SLOWER)
        parts = np.diff([0, *fast[2:], fast.seconds])
        times = f"{fast.seconds:.3g}", f"{slow.seconds:.3g}"
        cells = (f"{x:.1f}" if job.routine == "eigh" else "" for x in parts)
        row(job.routine, job.dtype, f"{job.n:,}", job.grid, *times, *cells)


def check(*routines: str, repeats: int = 3) -> None:
    """Costs and latency come from a smaller job. The slow link takes half of the time or more."""
    cores = len(os.sched_getaffinity(0))
    sizes = {"cholesky": 6144, "lu": 4608, "eigh": 2304}

    def measure(job: Job, *link: Network) -> float:
        return statistics.median(run("real", "cpu", job, *link).seconds for _ in range(repeats))

    header("job", "n", "grid", "latency, us", "link, MB/s", "predicted, s", "measured, s", "ratio")
    for routine, grid in itertools.product(routines or sizes, [(2, 2), (4, 2), (4, 4)]):
        job = Job(routine, "float64", sizes[routine] * (2 if cores > 4 else 1), *grid, 64)
        small = job._replace(n=job.n // 2)
        costs = time_operations("cpu", [small])
        trials = [Network(latency=x) for x in (0, 1e-4, 3e-4, 1e-3)]
        curve = [p.seconds for p in predict("cpu", small, costs, *trials, processors=cores)]
        latency = float(np.interp(measure(small), curve, [t.latency for t in trials]))
        links = Network(latency=latency), Network(1e8, latency)
        fast, slow = predict("cpu", job, costs, *links, processors=cores)
        for link, predicted, real in [
            ("", fast.seconds, measure(job)),
            (100, slow.seconds, measure(job, Network(1e8))),
        ]:
            times = (f"{x:.2f}" for x in (predicted, real, predicted / real))
            row(routine, job.n, job.grid, f"{latency * 1e6:.0f}", link, *times)


if __name__ == "__main__":
    commands: list[Callable[..., None]] = [record, fit, project, others, check]
    parts = {part.__name__: part for part in commands}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
