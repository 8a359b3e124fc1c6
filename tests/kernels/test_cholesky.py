import numpy as np
import pytest
from support import assert_near

from dhrec.kernels.cholesky import divide, factorise


def test_a_factor_and_its_solves_match_numpy():
    rng = np.random.default_rng(0)
    design, rows = rng.standard_normal((40, 9), np.float32), rng.standard_normal((4, 9), np.float32)
    factor = design.T @ design
    upper = np.linalg.cholesky(factor).T
    assert factorise(factor)
    assert_near(np.triu(factor), upper)
    assert_near(divide(rows.copy(), factor) @ upper, rows)
    assert_near(divide(rows.copy(), factor, transposed=True) @ upper.T, rows)


def test_a_matrix_that_is_not_positive_definite_has_no_factor():
    assert not factorise(np.float32([[1, 2], [2, 1]]))


@pytest.mark.parametrize("rows", [np.ones((2, 3)), np.ones((3, 2), np.float32).T, np.ones((2, 4), np.float32)])
def test_rows_that_lapack_would_misread_are_refused(rows):
    with pytest.raises(ValueError, match=r"contiguous float32|do not fit"):
        divide(rows, np.eye(3, dtype=np.float32))
