"""The conditions of a measurement: the machine, the software, the data and the date."""

import importlib.metadata
import os
import platform
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from mlpbench import git
from mlpbench.programs.machine import cpu_facts, cpu_name
from mlpbench.record.schema import Checkout, DataFacts, Environment
from mlpbench.workers import family
from mlpbench.workers.cores import usable_cores
from mlpbench.workloads.work import Work

PACKAGES = (
    "mlpbench",
    "numpy",
    "scipy",
    "asv",
    "asv-runner",
    "torch",
    "jax",
    "jaxlib",
    "scikit-learn",
    "numba",
)
# Each can choose another kernel, or another compiler setting, for one of the libraries.
KERNEL_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_DEBUG_CPU_TYPE",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_CPU_ISA_HINTS",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "DNNL_MAX_CPU_ISA",
    "DNNL_CPU_ISA_HINTS",
    "DNNL_DEFAULT_FPMATH_MODE",
    "XLA_FLAGS",
    "JAX_DISABLE_JIT",
    "JAX_DISABLE_MOST_OPTIMIZATIONS",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "NUMBA_DISABLE_JIT",
    "NUMBA_OPT",
    "NUMBA_LOOP_VECTORIZE",
    "NUMBA_BOUNDSCHECK",
    "NUMBA_ENABLE_AVX",
    "NUMBA_CPU_NAME",
    "NUMBA_CPU_FEATURES",
)
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON", "arm64": "NEON", "sse2": "SSE2"}


def describe() -> Environment:
    """All but the commit of the working folder, which only the caller knows whether to trust."""
    importlib.import_module("mlpbench.impls.numpy")  # loads every BLAS that it uses
    packages = {}
    for name in PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    source = Path(__file__)
    return Environment(
        cpu=cpu_name(cpu_facts()),
        vectors=next((name for flag, name in VECTORS.items() if flag in str(cpu_facts())), "none known"),
        cores=usable_cores(),
        memory_gigabytes=round(psutil.virtual_memory().total / 2**30, 1),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        python=f"{platform.python_implementation()} {platform.python_version()}",
        packages=packages,
        blas=sorted(
            {
                f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'default')} kernel"
                for pool in threadpool_info()
                if pool["user_api"] == "blas"
            }
        ),
        blas_variables={name: os.environ[name] for name in KERNEL_VARIABLES if os.environ.get(name)},
        has_slices=family.SHOWS_THREADS,
        mlpbench_git=checkout(source.parent) if git.ask(source.parent, "ls-files", source.name) else None,
        working_directory_git=None,
    )


def checkout(folder: Path) -> Checkout | None:
    if not (commit := git.ask(folder, "rev-parse", "HEAD")):
        return None
    return Checkout(commit=commit, dirty=bool(git.ask(folder, "status", "--porcelain", "-uno")))


def data_facts(work: Work) -> DataFacts:
    dataset = work.dataset
    return DataFacts(
        name=dataset.name,
        checksum=dataset.checksum,
        train_rows=len(dataset.train),
        test_rows=len(dataset.test),
        samples=work.samples,
        density=np.count_nonzero(work.rows.values) / work.rows.values.size,
        notes=list(dataset.notes),
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
