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


@pytest.mark.parametrize("count", [1, 4])
def test_a_solve_with_a_corner_of_the_factor_changes_only_its_columns(count):
    rng = np.random.default_rng(0)
    factor, rows = rng.random((9, 9), np.float32) + np.eye(9, dtype=np.float32), rng.random((count, 9), np.float32)
    solved = rows.copy()
    divide(solved[:, 3:], factor[3:, 3:])
    assert_near(solved[:, 3:] @ np.triu(factor[3:, 3:]), rows[:, 3:])
    np.testing.assert_array_equal(solved[:, :3], rows[:, :3])


def test_a_matrix_that_is_not_positive_definite_has_no_factor():
    assert not factorise(np.float32([[1, 2], [2, 1]]))


@pytest.mark.parametrize("rows", [np.ones((2, 3)), np.ones((3, 2), np.float32).T, np.ones((2, 4), np.float32)])
def test_rows_that_lapack_would_misread_are_refused(rows):
    with pytest.raises(ValueError, match=r"rows are contiguous|do not fit"):
        divide(rows, np.eye(3, dtype=np.float32))
