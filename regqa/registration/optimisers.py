"""Linear models, and two ways to minimise an energy over one."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from regqa.core.image import IDENTITY

MAX_STRETCH = 1.7
_LAST_STEP = 0.1  # of the first
_MOMENTUM = 0.6
_DAMPING = 0.1


class Term(Protocol):
    def evaluate(self, matrix: np.ndarray, batch: slice) -> tuple[float, np.ndarray, np.ndarray]:
        """The value on a batch of sample points, those points, and the derivative by where each one lands."""


@dataclass(frozen=True)
class Motions:
    """A model's small motions of the fixed space: 4×4 generators that each move the samples by 1 mm on average."""

    model: str
    generators: np.ndarray

    @classmethod
    def of(cls, model: str, points: np.ndarray, axes: slice) -> "Motions":
        """`model` is a `Model`, or "shift" for translation alone."""
        free, unit = range(3)[axes], np.eye(4)
        generators = [np.outer(unit[a], unit[3]) for a in free]
        if model == "affine":
            generators += [np.outer(unit[a], unit[b]) for a in free for b in free]
        elif model != "shift":
            generators += [
                np.outer(unit[a], unit[b]) - np.outer(unit[b], unit[a]) for a, b in itertools.combinations(free, 2)
            ]
        if model == "similarity":
            generators.append(np.diag([float(a in free) for a in range(4)]))
        stack = np.array(generators)
        moments = points.T.astype(float) @ points / len(points)
        whitening = np.linalg.inv(np.linalg.cholesky(np.einsum("aij,jk,bik->ab", stack, moments, stack)))
        return cls(model, np.tensordot(whitening, stack, 1))

    def apply(self, matrix: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Move by the exponential of the generators, so that a rigid matrix stays rigid."""
        small = (amounts @ self.generators.reshape(-1, 16)).reshape(4, 4) / 16
        step = IDENTITY + small + small @ small / 2
        for _ in range(4):
            step = step @ step
        return matrix @ step

    def confine(self, matrix: np.ndarray, axes: slice) -> np.ndarray:
        """Clear rounding out of the model's form, and keep each stretch within what two bodies can differ by."""
        left, stretches, right = np.linalg.svd(matrix[axes, axes])
        if self.model == "rigid":
            stretches[:] = 1
        elif self.model == "similarity":
            stretches[:] = stretches.mean()
        confined = matrix.copy()
        confined[axes, axes] = left * stretches.clip(1 / MAX_STRETCH, MAX_STRETCH) @ right
        return confined


def total_energy(terms: list[Term], matrix: np.ndarray, samples: int) -> float:
    return sum(term.evaluate(matrix, slice(samples))[0] for term in terms)


def descend(
    terms: list[Term], motions: Motions, matrix: np.ndarray, reach: float, steps: int, batch: int, pool: int
) -> np.ndarray:
    """Stochastic gradient descent, with steps that shrink from `reach` mm to a small part of that.

    The covariance of the first term's gradients over its samples stands in for the Hessian, which evens out stiff and
    loose motions.
    """
    velocity = np.zeros(len(motions.generators))
    for step, length in enumerate(reach * _LAST_STEP ** np.linspace(0, 1, steps)):
        first = step * batch % (pool - batch + 1)
        results = [term.evaluate(matrix, slice(first, first + batch))[1:] for term in terms]
        moved = (matrix @ motions.generators)[:, :3].reshape(-1, 12)
        if step % 16 == 0:
            points, slopes = results[0]
            scores = (slopes[:, :, None] * points[:, None, :]).reshape(-1, 12) @ moved.T
            curvature = scores.T @ scores
            scaling = np.linalg.inv(
                curvature + np.eye(len(moved)) * (_DAMPING * curvature.trace() / len(moved) + 1e-30)
            )
        direction = scaling @ (moved @ np.ravel(sum(slopes.T @ points for points, slopes in results)))
        velocity = _MOMENTUM * velocity - (1 - _MOMENTUM) * direction / (np.sqrt(direction @ direction) + 1e-30)
        matrix = motions.apply(matrix, length * velocity)
    return matrix


def bobyqa(
    terms: list[Term], motions: Motions, matrix: np.ndarray, reach: float, steps: int, batch: int, pool: int
) -> np.ndarray:
    """Powell's derivative-free trust-region method, on one fixed set of samples."""
    import pybobyqa  # under the GPL, so loaded only on request

    count = len(motions.generators)
    limit = np.full(count, reach * 12)
    solution = pybobyqa.solve(
        lambda amounts: total_energy(terms, motions.apply(matrix, amounts), min(pool, 8 * batch)),
        np.zeros(count),
        bounds=(-limit, limit),
        rhobeg=reach,
        rhoend=reach * _LAST_STEP / 2,
        maxfun=2 * count + 2 + steps * count // 4,
        do_logging=False,
    )
    return motions.apply(matrix, solution.x)


OPTIMISERS = {"sgd": descend, "bobyqa": bobyqa}
