"""The linear system of loops: value(i, j, k) ≈ d_ij + d_jk + d_ki, held without its normal matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

_CHUNK = 1 << 15
_STEP = 2.0**-30  # sums of its multiples are exact, so loops that are taken out again leave no trace
_RELATIVE_RESIDUAL, _RESIDUAL = 1e-11, 1e-12  # past these, rounding would push a solution along the null space


class LoopSystem(ABC):
    """The normal equations AᵀA d = Aᵀb, with a column of d and b for each label.

    Unknown e is the registration `keys[e]` = moving · n + fixed.
    """

    scans: int
    keys: np.ndarray
    loop_counts: np.ndarray  # the diagonal of AᵀA, as a column
    right_side: np.ndarray

    @abstractmethod
    def normal_product(self, unknowns: np.ndarray) -> np.ndarray:
        """AᵀA d."""

    @abstractmethod
    def potential_part(self, unknowns: np.ndarray) -> np.ndarray:
        """The projection onto the vectors g_i − g_j, which no loop can see."""


def build_systems(
    scans: int,
    loops: np.ndarray,
    dice: np.ndarray,
    to_value: Callable[[np.ndarray], np.ndarray],
    left_out: Iterable[int] = (-1,),
) -> Iterator[LoopSystem]:
    """For each scan that is `left_out`, the system of the loops that start elsewhere and have a Dice.

    `dice` has a column for each label, all with NaN in the same rows.
    """

    def chunks(part: np.ndarray, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(_CHUNK, min(scans * scans, 1 << 21))
        for first in range(0, len(part), size):
            rows = first + np.flatnonzero(np.isfinite(values[first : first + size, 0]))
            yield part[rows].astype(np.intp), np.rint(to_value(values[rows].astype(float)) / _STEP) * _STEP

    def right_side(part: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((scans * scans, dice.shape[1]))
        for some, their_values in chunks(part, values):
            sums += _design(_leg_keys(some, scans).ravel(), scans * scans).T @ their_values
        return sums

    is_atlas = _starts_if_complete(scans, lambda: (part for part, _ in chunks(loops, dice[:, :1])))
    whole = None if is_atlas is None else right_side(loops, dice)
    for scan in left_out:
        own = loops[:, 0] == scan
        if is_atlas is not None and whole is not None and (others := is_atlas & (np.arange(scans) != scan)).any():
            yield CompleteSystem(others, whole - right_side(loops[own], dice[own]))
        else:
            parts = [(np.zeros((0, 3), np.intp), np.zeros((0, dice.shape[1]))), *chunks(loops[~own], dice[~own])]
            yield SparseSystem(scans, *map(np.concatenate, zip(*parts, strict=True)))


def _starts_if_complete(scans: int, loops: Callable[[], Iterator[np.ndarray]]) -> np.ndarray | None:
    """Which scans the loops start at, if they hold every loop from those scans once."""
    starts = sum((np.bincount(part[:, 0], minlength=scans) for part in loops()), np.zeros(scans, int))
    is_atlas = starts > 0
    if (starts[is_atlas] != (scans - 1) * (scans - 2)).any():
        return None
    seen, rank = np.zeros((is_atlas.sum(), scans, scans), bool), np.cumsum(is_atlas) - 1
    for part in loops():
        seen[rank[part[:, 0]], part[:, 1], part[:, 2]] = True
    return is_atlas if np.count_nonzero(seen) == starts.sum() else None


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
        self.loop_counts = counts.reshape(-1, 1)

    def normal_product(self, unknowns: np.ndarray) -> np.ndarray:
        d, each = unknowns.reshape(self.scans, self.scans, -1), np.arange(self.scans)
        # A registration with an atlas at one end is the first or last leg of n − 2 loops.
        product = (d.sum(axis=0)[:, None] + d.sum(axis=1) - 3 * d.swapaxes(0, 1)) * self._atlas_ends[..., None]
        # It is the middle leg of one loop from each other atlas.
        product += np.tensordot(self._is_atlas, d, 1)[:, None]
        product += self._is_atlas @ d
        product[each, each] = 0
        return product.reshape(unknowns.shape) + self.loop_counts * unknowns

    def potential_part(self, unknowns: np.ndarray) -> np.ndarray:
        d = unknowns.reshape(self.scans, self.scans, -1)
        potentials = (d.sum(axis=1) - d.sum(axis=0)) / (2 * self.scans)
        return (potentials[:, None] - potentials).reshape(unknowns.shape)


class SparseSystem(LoopSystem):
    """Any set of loops."""

    def __init__(self, scans: int, loops: np.ndarray, values: np.ndarray) -> None:
        from scipy import sparse  # slow to import

        self.scans = scans
        self.keys, legs = np.unique(_leg_keys(loops, scans).ravel(), return_inverse=True)
        self._design = _design(legs, len(self.keys))
        self.loop_counts = np.bincount(legs, minlength=len(self.keys)).astype(float)[:, None]
        self.right_side = self._design.T @ values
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

    shape = right_side.shape
    matrix = LinearOperator((right_side.size,) * 2, lambda flat: product(flat.reshape(shape)).ravel(), dtype=float)
    return cg(matrix, right_side.ravel(), rtol=_RELATIVE_RESIDUAL, atol=_RESIDUAL)[0].reshape(shape)


def _design(legs: np.ndarray, unknowns: int):  # type: ignore[no-untyped-def]  # as above
    """A, from each loop's three unknowns in turn."""
    from scipy import sparse

    return sparse.csr_array((np.ones(len(legs)), legs, np.arange(0, len(legs) + 1, 3)), (len(legs) // 3, unknowns))


def _leg_keys(loops: np.ndarray, scans: int) -> np.ndarray:
    return loops * scans + np.roll(loops, -1, axis=1)
