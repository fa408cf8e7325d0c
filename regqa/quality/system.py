"""The linear system of loops: value(i, j, k) ≈ d_ij + d_jk + d_ki, held without its normal matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

_CHUNK = 1 << 15
_RELATIVE_RESIDUAL, _RESIDUAL = 1e-11, 1e-12  # past these, rounding would push a solution along the null space


class LoopSystem(ABC):
    """The normal equations AᵀA d = Aᵀb. Unknown e is the registration `keys[e]` = moving · n + fixed."""

    scans: int
    keys: np.ndarray
    loop_counts: np.ndarray  # the diagonal of AᵀA
    right_side: np.ndarray

    @abstractmethod
    def normal_product(self, unknowns: np.ndarray) -> np.ndarray:
        """AᵀA d."""

    @abstractmethod
    def potential_part(self, unknowns: np.ndarray) -> np.ndarray:
        """The projection onto the vectors g_i − g_j, which no loop can see."""


def build_system(
    scans: int, loops: np.ndarray, dice: np.ndarray, to_value: Callable[[np.ndarray], np.ndarray], left_out: int = -1
) -> LoopSystem:
    """The system of the loops that have a Dice and do not start at scan `left_out`."""

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(_CHUNK, min(scans * scans, 1 << 21))
        for first in range(0, len(loops), size):
            part, values = loops[first : first + size], dice[first : first + size]
            used = np.isfinite(values) & (part[:, 0] != left_out)
            yield part[used].astype(np.intp), to_value(values[used].astype(float))

    starts = sum((np.bincount(part[:, 0], minlength=scans) for part, _ in chunks()), np.zeros(scans, int))
    is_atlas = starts > 0
    if is_atlas.any() and (starts[is_atlas] == (scans - 1) * (scans - 2)).all():
        seen, rank = np.zeros((is_atlas.sum(), scans, scans), bool), np.cumsum(is_atlas) - 1
        right_side = np.zeros(scans * scans)
        for part, values in chunks():
            seen[rank[part[:, 0]], part[:, 1], part[:, 2]] = True
            for keys in _leg_keys(part, scans).T:
                right_side += np.bincount(keys, values, scans * scans)
        if np.count_nonzero(seen) == starts.sum():
            return CompleteSystem(is_atlas, right_side)
    parts = [(np.zeros((0, 3), np.intp), np.zeros(0)), *chunks()]
    return SparseSystem(
        scans, np.concatenate([part for part, _ in parts]), np.concatenate([values for _, values in parts])
    )


class CompleteSystem(LoopSystem):
    """Every loop from every atlas. AᵀA d then needs only row and column sums: O(n²), not O(atlases · n²)."""

    def __init__(self, is_atlas: np.ndarray, right_side: np.ndarray) -> None:
        self.scans = len(is_atlas)
        self.keys = np.arange(self.scans**2)  # with the diagonal, which stays zero
        self.right_side = right_side
        self._is_atlas = is_atlas.astype(float)
        self._atlas_ends = self._is_atlas[:, None] + self._is_atlas
        counts = self._atlas_ends * (self.scans - 3) + is_atlas.sum()
        np.fill_diagonal(counts, 0)
        self.loop_counts = counts.ravel()

    def normal_product(self, unknowns: np.ndarray) -> np.ndarray:
        d = unknowns.reshape(self.scans, self.scans)
        # A registration with an atlas at one end is the first or last leg of n − 2 loops.
        product = (d.sum(axis=0)[:, None] + d.sum(axis=1) - 3 * d.T) * self._atlas_ends
        # It is the middle leg of one loop from each other atlas.
        product += (self._is_atlas @ d)[:, None]
        product += d @ self._is_atlas
        np.fill_diagonal(product, 0)
        return product.ravel() + self.loop_counts * unknowns

    def potential_part(self, unknowns: np.ndarray) -> np.ndarray:
        d = unknowns.reshape(self.scans, self.scans)
        potentials = (d.sum(axis=1) - d.sum(axis=0)) / (2 * self.scans)
        return (potentials[:, None] - potentials).ravel()


class SparseSystem(LoopSystem):
    """Any set of loops."""

    def __init__(self, scans: int, loops: np.ndarray, values: np.ndarray) -> None:
        from scipy import sparse  # slow to import

        self.scans = scans
        self.keys, legs = np.unique(_leg_keys(loops, scans).ravel(), return_inverse=True)
        self._design = sparse.csr_array(
            (np.ones(len(legs)), legs, np.arange(len(loops) + 1) * 3), (len(loops), len(self.keys))
        )
        self.loop_counts = np.bincount(legs, minlength=len(self.keys)).astype(float)
        self.right_side = values @ self._design
        ends = np.column_stack(np.divmod(self.keys, scans)).ravel()
        self._incidence = sparse.csr_array(
            (np.tile([1.0, -1.0], len(self.keys)), ends, np.arange(len(self.keys) + 1) * 2), (len(self.keys), scans)
        )

    def normal_product(self, unknowns: np.ndarray) -> np.ndarray:
        return self._design.T @ (self._design @ unknowns)

    def potential_part(self, unknowns: np.ndarray) -> np.ndarray:
        flow = self._incidence.T @ unknowns
        return self._incidence @ conjugate_gradients(self._laplacian.__matmul__, flow)

    @cached_property
    def _laplacian(self):  # type: ignore[no-untyped-def]  # SciPy's sparse arrays have no type
        return self._incidence.T @ self._incidence


def conjugate_gradients(product: Callable[[np.ndarray], np.ndarray], right_side: np.ndarray) -> np.ndarray:
    """Solve a consistent semi-definite system. Started at zero, the iterates lead to the solution of least norm."""
    from scipy.sparse.linalg import LinearOperator, cg  # slow to import

    matrix = LinearOperator((len(right_side),) * 2, product, dtype=float)
    return cg(matrix, right_side, rtol=_RELATIVE_RESIDUAL, atol=_RESIDUAL)[0]


def _leg_keys(loops: np.ndarray, scans: int) -> np.ndarray:
    return loops * scans + np.roll(loops, -1, axis=1)
