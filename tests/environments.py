"""What launchers put in a process's environment, and what should be read from it.

Those of Cray PALS, jsrun, Flux and Kubeflow are written from the launchers' documentation. The rest
have the variables that real runs on one host show, with the values of larger jobs.
"""


def _variables(text):
    return dict(pair.split("=") for pair in text.split())


SBATCH = _variables(
    "SLURM_JOB_ID=4242 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_NTASKS=8 "
    "SLURM_JOB_NODELIST=r[1-2]n[01-04] SLURM_TASK_PID=0"
)
SRUN = SBATCH | _variables(
    "SLURM_STEP_ID=3 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NUM_NODES=8 SLURM_NODEID=5 "
    "SLURM_STEP_NODELIST=r[1-2]n[01-04]"
)
TORCHRUN = _variables(
    "RANK=6 WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 GROUP_RANK=1 MASTER_ADDR=trainer-0 "
    "MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0"
)
_OPEN_MPI_5 = _variables(
    "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=1"
)
_HYDRA = _variables("PMI_RANK=2 PMI_SIZE=3 PMI_FD=6 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1")
_PALS = _variables("PALS_RANKID=3 PALS_LOCAL_RANKID=1 PALS_NODEID=1 PALS_APID=6c8e1a52")
_JSRUN = _variables(
    "JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=6 JSM_NAMESPACE_LOCAL_RANK=1 LSB_JOBID=99 "
    "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=6"
)
_FLUX = _variables(
    "FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_ID=f2Qx9 PMI_RANK=2 PMI_SIZE=4"
)
_KUBEFLOW = _variables("RANK=1 WORLD_SIZE=2 MASTER_ADDR=job-master-0 MASTER_PORT=23456")

_BY_SRUN = "srun", 5, 8, "r1n01"

# The launcher's first word, the rank, the size, and the first process's host.
ENVIRONMENTS = {
    "none": ({}, None),
    "sbatch": (SBATCH, None),
    "sbatch, ready for torchrun": (SBATCH | _variables("WORLD_SIZE=8 MASTER_ADDR=a"), None),
    "srun": (SRUN, _BY_SRUN),
    "srun --mpi=pmi2": (SRUN | _variables("PMI_RANK=5 PMI_SIZE=8 PMI_FD=11"), _BY_SRUN),
    "srun on a Cray": (SRUN | _PALS, _BY_SRUN),
    "Open MPI 5": (_OPEN_MPI_5, ("Open", 1, 4, None)),
    "Hydra": (_HYDRA, ("Hydra's", 2, 3, None)),
    "PALS": (_PALS, ("Cray", 3, None, None)),
    "jsrun": (_JSRUN, ("jsrun", 1, 6, None)),
    "Flux": (_FLUX, ("Flux", 2, 4, None)),
    "torchrun": (TORCHRUN, ("torchrun", 6, 8, "trainer-0")),
    "Kubeflow": (_KUBEFLOW, ("torchrun", 1, 2, "job-master-0")),
    "Open MPI in Slurm": (SRUN | _OPEN_MPI_5, ("Open", 1, 4, None)),
    "Open MPI in Kubeflow": (_KUBEFLOW | _OPEN_MPI_5, ("Open", 1, 4, None)),
    "Hydra in Slurm": (SRUN | _HYDRA, ("Hydra's", 2, 3, None)),
    "Hydra in Flux": (_FLUX | _HYDRA, ("Hydra's", 2, 3, None)),
    "Flux in Slurm on a Cray": (SRUN | _PALS | _FLUX, ("Flux", 2, 4, None)),
    "torchrun in Open MPI in Slurm": (
        SRUN | _OPEN_MPI_5 | TORCHRUN,
        ("torchrun", 6, 8, "trainer-0"),
    ),
}
