import os
import subprocess
import sys
from unittest.mock import patch

import pytest
from threadpoolctl import ThreadpoolController

from hjd_al.util.threads import limit_blas_threads, set_default_wait_policy


def test_import_sets_wait_policy_before_any_numerical_library_loads():
    code = "import hjd_al, os, sys; print(os.environ['OMP_WAIT_POLICY'], {'numpy', 'torch'} & set(sys.modules))"
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "PASSIVE set()\n"


@pytest.mark.parametrize("variables", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}])
def test_wait_policy_of_user_is_kept(variables):
    with patch.dict(os.environ, variables, clear=True):
        set_default_wait_policy()
        assert {name: value for name, value in os.environ.items() if "OMP_" in name} == variables
        assert "OPENBLAS_THREAD_TIMEOUT" in os.environ


@pytest.mark.parametrize(
    ("row_count", "variables", "expected_count"), [(50, {}, 1), (5000, {}, 2), (50, {"OMP_NUM_THREADS": "2"}, 2)]
)
def test_only_small_fits_use_one_blas_thread(row_count, variables, expected_count):
    openblas = ThreadpoolController().select(internal_api="openblas")
    if not openblas.info():
        pytest.skip("numpy does not use OpenBLAS")
    with patch.dict(os.environ, variables, clear=True), openblas.limit(limits=2):
        with limit_blas_threads(row_count):
            assert {library["num_threads"] for library in openblas.info()} == {expected_count}
        assert {library["num_threads"] for library in openblas.info()} == {2}
