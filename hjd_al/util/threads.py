"""Defaults for the numerical libraries' thread pools, whose busy-waiting wastes most of the CPU time on a busy machine.

A thread that spins while its partner is descheduled uses up its own time slice. A user's own variables always apply.
"""

import os
from contextlib import AbstractContextManager, nullcontext

lazy from threadpoolctl import ThreadpoolController

# Each library spins for some tens of microseconds, about the cost of a wake-up, in place of milliseconds.
_WAIT_VARIABLE_GROUPS = (
    {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "2000"},
    {"OPENBLAS_THREAD_TIMEOUT": "16"},  # the base-2 logarithm of a cycle count
)
_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")
_MIN_ROWS_FOR_BLAS_THREADS = 2000


def set_default_wait_policy() -> None:
    """Set the environment variables that OpenMP and OpenBLAS read when they are loaded."""
    for variables in _WAIT_VARIABLE_GROUPS:
        if variables.keys().isdisjoint(os.environ):
            os.environ.update(variables)


def limit_blas_threads(row_count: int) -> AbstractContextManager[object]:
    """Return a context in which OpenBLAS uses one thread, if matrices of `row_count` rows gain little from more.

    OpenBLAS also spins within each operation, which no variable prevents.
    """
    if row_count >= _MIN_ROWS_FOR_BLAS_THREADS or any(name in os.environ for name in _BLAS_THREAD_VARIABLES):
        return nullcontext()
    return ThreadpoolController().select(internal_api="openblas").limit(limits=1)  # type: ignore[no-any-return]
