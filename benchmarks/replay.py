"""Projects the time of a float32 Cholesky solve on many GPUs from a replay of one rank.

    python benchmarks/replay.py record   replays a rank of the record's job, on an H200
    python benchmarks/replay.py project  prints and plots the projection from those figures
    python benchmarks/replay.py check    compares the same model with real runs on this CPU's cores

It builds replay.c with CMake, unless REPLAY_PROGRAM names that program.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
from common import header, row
from scipy.optimize import nnls

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "benchmarks/replay_h200.json"
RECORD_N, RECORD_SECONDS = 1_499_136, 654
STEP = np.dtype(
    [
        (name, float)
        for name in (
            *("seconds", "foreground_seconds", "update_flops", "panel_rows", "factored_tiles"),
            *("copied_bytes", "sent_bytes", "messages"),
        )
    ]
)


class Job(NamedTuple):
    n: int
    rows: int
    cols: int
    tile: int


class Network(NamedTuple):
    """Each rank's link."""

    bytes_a_second: float = math.inf
    latency: float = 0

    def seconds(self, steps: Any) -> Any:
        return steps["sent_bytes"] / self.bytes_a_second + steps["messages"] * self.latency


RECORD = Job(RECORD_N, 8, 8, 1536)
# The record's 400 Gb/s for each GPU. The latency is a guess for a whole broadcast.
INFINIBAND = Network(400e9 / 8, 50e-6)


class Run(NamedTuple):
    factor: Any  # a STEP for each tile column, and two more for the end
    solve: Any
    shard_bytes: float
    workspace_bytes: float
    copy_seconds: float  # of one shard

    @property
    def seconds(self) -> float:
        return self.factor["seconds"].sum() + self.solve["seconds"].sum()


@functools.cache
def program() -> str:
    if given := os.environ.get("REPLAY_PROGRAM"):
        return given
    folder = ROOT / "build/replay"
    for options in (["-S", ROOT, "-DMESHLA_TESTS=ON", "-B"], ["--build"]):
        subprocess.run(["cmake", *options, folder], check=True, stdout=subprocess.DEVNULL)
    return str(folder / "tests/c/replay")


def run(mode: str, device: str, job: Job, network: Network | None = None) -> Run:
    blas = next(Path(scipy.__file__).parents[1].glob("scipy.libs/libscipy_openblas*"), "-")
    command = [program(), mode, device, *job, blas, *(network or ())]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{mode} of {job} failed: {(done.stdout + done.stderr)[-500:]}")
    lines = [line.split() for line in done.stdout.splitlines()]

    def named(name: str) -> list[tuple[float, ...]]:
        return [tuple(map(float, rest)) for first, *rest in lines if first == name]

    return Run(np.array(named("factor"), STEP), np.array(named("solve"), STEP), *named("memory")[0])


def _work(steps: Any) -> Any:
    names = "update_flops", "panel_rows", "factored_tiles", "sent_bytes"
    return np.column_stack([steps[name] for name in names])


def _path(steps: Any) -> Any:
    return np.column_stack([steps["factored_tiles"], steps["panel_rows"]])


def _fit(counts: Any, seconds: Any) -> list[float]:
    scales = np.maximum(counts.max(0), 1)
    return list(nnls(counts / scales, seconds)[0] / scales)


@dataclasses.dataclass(frozen=True)
class Model:
    """A step lasts as long as the busiest rank's work, or else as the critical path: the next
    panel's update, factorization and broadcasts, which run beside that work."""

    work: list[float]  # seconds for each of _work's counts
    path: list[float]  # and of _path's, on the rank that owns the panel
    copy: float  # seconds a byte
    solve: float  # seconds a byte of the shard

    @classmethod
    def fit(cls, replay: Run) -> Model:
        steps = replay.factor[1:-2]
        owned = steps[steps["factored_tiles"] > 0]
        # The last steps have too little work to hide their own panels.
        hidden = steps[: len(steps) * 3 // 4]
        return cls(
            _fit(_work(hidden), hidden["seconds"]),
            _fit(_path(owned), owned["foreground_seconds"]),
            replay.copy_seconds / replay.shard_bytes,
            replay.solve["seconds"].sum() / replay.shard_bytes,
        )

    def seconds(self, job: Job, network: Network) -> float:
        ranks = job.rows * job.cols
        first, *others = (run(f"count{r}", "cpu", job) for r in (0, ranks - job.cols, ranks - 1))
        steps = first.factor[:-2]
        owned = np.flatnonzero(steps["factored_tiles"])
        lengths = _path(steps[owned]) @ self.path + network.seconds(steps[owned])
        # The first step's panel has nothing to hide behind.
        start = lengths[0] + self.copy * (steps["copied_bytes"][0] + first.shard_bytes / 2)
        path = np.interp(np.arange(1, len(steps)), owned, lengths)

        # Ranks take turns at the panel, and lookahead evens that out.
        turns = np.arange(0, len(path), math.lcm(job.rows, job.cols))
        work = [np.add.reduceat(_work(r.factor[1:-2]) @ self.work, turns) for r in (first, *others)]
        factor = np.max([*work, np.add.reduceat(path, turns)], axis=0).sum()
        # Substitution goes through the grid's columns one after another.
        solve = self.solve * first.shard_bytes + network.seconds(first.solve).sum()
        return start + factor + job.cols * solve


def rate(job: Job, seconds: float) -> float:
    """TFLOP/s a rank."""
    return job.n**3 / 3e12 / seconds / (job.rows * job.cols)


def record(job: Job = RECORD) -> None:
    replay = run("replay", "cuda", job)
    figures = {
        "job": job,
        "seconds": replay.seconds,
        "shard_bytes": replay.shard_bytes,
        "workspace_bytes": replay.workspace_bytes,
        "message_bytes": replay.factor["sent_bytes"].sum() + replay.solve["sent_bytes"].sum(),
        "model": dataclasses.asdict(Model.fit(replay)),
    }
    FIGURES.write_text(json.dumps(figures, indent=2) + "\n")
    print(FIGURES.read_text(), f"{rate(job, replay.seconds):.0f} TFLOP/s")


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
    model = Model(**json.loads(FIGURES.read_text())["model"])
    slower = INFINIBAND._replace(bytes_a_second=INFINIBAND.bytes_a_second / 4)
    gpus, full, fixed = [2**i for i in range(3, 10)], [], []
    header(
        "GPUs", "grid", "largest n", "s", "TFLOP/s a GPU", "s at 100 Gb/s", "s at the record's n"
    )
    for count in gpus:
        rows = 2 ** (count.bit_length() // 2)
        whole_tiles = rows * RECORD.tile
        n = int(RECORD_N * math.sqrt(count / 64)) // whole_tiles * whole_tiles
        job = Job(n, rows, count // rows, RECORD.tile)
        full.append(model.seconds(job, INFINIBAND))
        fits = count >= 64
        fixed.append(model.seconds(job._replace(n=RECORD_N), INFINIBAND) if fits else math.nan)
        times = full[-1], rate(job, full[-1]), model.seconds(job, slower)
        cells = count, f"{rows} x {job.cols}", f"{n:,}", *(f"{x:.0f}" for x in times)
        row(*cells, f"{fixed[-1]:.0f}" if fits else "")
    plot(gpus, {"140 GB of matrix on each GPU": full, f"n = {RECORD_N:,}": fixed})


def check(repeats: int = 3) -> None:
    """The model comes from a replay of one job, and predicts that job and one half as large again,
    with memory as the network and with a link so slow that it decides the time."""
    cores = len(os.sched_getaffinity(0))
    header("grid", "n", "link, MB/s", "predicted, s", "measured, s", "ratio")
    for rows, cols in [(2, 1), (1, 2), (2, 2)] if cores < 8 else [(2, 2), (4, 2), (2, 4)]:
        small = Job(6144, rows, cols, 192)
        replays = sorted(
            (run("replay", "cpu", small) for _ in range(repeats)), key=lambda r: r.seconds
        )
        model = Model.fit(replays[repeats // 2])
        large = small._replace(n=small.n * 3 // 2)
        for job, network in [(small, Network()), (large, Network()), (small, Network(1e8, 1e-4))]:
            predicted = model.seconds(job, network)
            real = statistics.median(
                run("real", "cpu", job, network).seconds for _ in range(repeats)
            )
            link = f"{network.bytes_a_second / 1e6:.0f}" if network.latency else ""
            times = (f"{x:.2f}" for x in (predicted, real, predicted / real))
            row(f"{rows} x {cols}", job.n, link, *times)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (record, project, check)}
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]]()
