"""Organ boxes from the forest's votes."""

from dataclasses import dataclass

import numpy as np

from regqa.core.boxes import Boxes
from regqa.core.image import Grid, Image
from regqa.core.turns import CUBE_TURNS, degrees_of, frame_of, laid_along_axes
from regqa.organs.features import MAX_EXTENT, Appearance, coarsen, shrink, upright_body
from regqa.organs.forest import Forest
from regqa.organs.hounsfield import why_not_hounsfield

FACE_REACH = 25.0  # mm to either side of a face from which voxels vote on it
_WIDE_VOTERS, _GLANCE_VOTERS, _FEW_VOTERS = 800, 200, 50
_SHORTLIST = 3
_FACE_VOTERS = 200
_FACE_ROUNDS = 2
_MIN_VOTERS = 30
_WIDE_SHARE, _FACE_SHARE = 0.1, 0.2  # of the votes, the surest; the rest come from too far away
_FIRST_PASS_WEIGHT = 0.3  # against the second at equal spread, since the second sees the face itself
_STRANGEST = 2.3  # real torsos stay under 1.7 even with a leg missing, and heads pass 3.2
# The first pass's scatter, against its usual one. Upright torsos have 0.85 to 1.4, and those on a side or an end more.
_IN_DOUBT, _CREDIBLE = 1.3, 1.7
_SURER = 0.95
_FACE_DOWN = np.diag([-1.0, -1.0, 1.0])
_ASKEW = 10.0  # degrees


class NoOrgans(Exception):
    """The forest does not apply to a scan. The message says why."""


@dataclass(frozen=True)
class Votes:
    faces: np.ndarray
    sd: np.ndarray
    scatter: float  # mm: how far the first pass's votes scatter for the organs it is surest of


def find_organs(image: Image, forest: Forest) -> Boxes:
    """A box for every organ of the forest, in view or not."""
    if reason := why_not_hounsfield(image):
        raise NoOrgans(reason)
    if image.grid.extent.max() > MAX_EXTENT:
        raise NoOrgans(f"it is {image.grid.extent.max() / 1000:.1f} m long")
    coarse, turn = _upright(image, forest)
    appearance = Appearance.of(coarse)
    votes = vote(appearance, forest)
    if strangeness(appearance, votes.scatter, forest) > _STRANGEST:
        raise NoOrgans("it does not show the part of the body that the forest knows")
    found = Boxes(forest.organs, votes.faces, votes.sd * forest.sd_scale, share_in_view(votes.faces, appearance.grid))
    boxes = found.turned(turn.T)
    # Rounded as the table is, so that saved boxes give the same registration.
    rounded = boxes.faces.round(3), boxes.sd.round(3), boxes.in_view.round(3)
    return Boxes(forest.organs, *rounded, degrees_of(turn), _mirror_lead(coarse, appearance, forest))


def _mirror_lead(coarse: Image, appearance: Appearance, forest: Forest) -> float:
    """The ratio of the votes' variances."""
    views = appearance, Appearance.of(Image(coarse.voxels[::-1].copy(), coarse.grid))
    own, mirrored = (np.log(_vote_on_organs(view, forest, _GLANCE_VOTERS)[1]).mean() for view in views)
    return float(np.exp(2 * (own - mirrored)))


def _upright(image: Image, forest: Forest) -> tuple[Image, np.ndarray]:
    """The scan as its header has it, unless the forest is surer of it with the axes swapped.

    A body that lies face down, or a little askew, puzzles the forest only slightly, so those two are always tried.
    """
    small = shrink(image)
    stated = upright_body(small)
    doubt, is_askew = _doubt(Appearance.of(stated), forest), degrees_of(frame_of(image.grid)) > _ASKEW
    turns = CUBE_TURNS if doubt > _IN_DOUBT else [_FACE_DOWN, *[np.eye(3)] * is_askew]
    views = [Appearance.of(upright_body(laid_along_axes(small, turn)[0])) for turn in turns]
    shortlist = list(range(len(views)))
    if len(views) > _SHORTLIST:
        shortlist = sorted(shortlist, key=lambda at: _doubt(views[at], forest, _FEW_VOTERS))[:_SHORTLIST]
    least, best = min((_doubt(views[at], forest), at) for at in shortlist)
    if least >= min(_SURER * doubt, _CREDIBLE):
        return stated, np.eye(3)
    turned, turn = laid_along_axes(image, turns[best])
    return coarsen(turned), turn


def _doubt(appearance: Appearance, forest: Forest, voters: int = _GLANCE_VOTERS) -> float:
    return _scatter(_vote_on_organs(appearance, forest, voters)[1]) / forest.usual_doubt


def _scatter(sd: np.ndarray) -> float:
    return float(np.sort(sd.mean(axis=1))[: max(1, len(sd) // 4)].mean())


def strangeness(appearance: Appearance, scatter: float, forest: Forest) -> float:
    """About 1 for anatomy that the forest knows. A head or a limb both scatters the votes and is too thin."""
    return scatter / forest.usual_doubt * max(1, forest.usual_girth / max(appearance.girth, 1))


def vote(appearance: Appearance, forest: Forest) -> Votes:
    first_faces, first_sd = _vote_on_organs(appearance, forest, _WIDE_VOTERS)
    faces, sd, rng = first_faces.copy(), first_sd.copy(), np.random.default_rng(0)
    for _ in range(_FACE_ROUNDS):
        for organ, face in np.ndindex(faces.shape):
            voters = appearance.voxels_at(points_near_face(faces[organ], face, rng.random((_FACE_VOTERS, 3))))
            if len(voters) >= _MIN_VOTERS:
                first = float(first_faces[organ, face]), float(first_sd[organ, face])
                faces[organ, face], sd[organ, face] = _vote_on_face(appearance, forest, organ, face, voters, *first)
    faces[:, 1::2] = np.maximum(faces[:, 1::2], faces[:, 0::2] + 1)
    return Votes(faces, sd, _scatter(first_sd))


def _vote_on_organs(appearance: Appearance, forest: Forest, most: int) -> tuple[np.ndarray, np.ndarray]:
    body = np.argwhere(appearance.body)
    if len(body) < _MIN_VOTERS:
        raise NoOrgans("it shows too little tissue")
    voters = body[np.linspace(0, len(body) - 1, min(len(body), most)).astype(int)]
    positions = appearance.positions(voters).repeat(2, axis=1)
    faces, sd = np.empty((2, len(forest.organs), 6))
    for organ in range(len(forest.organs)):
        offsets, variances = forest.by_organ.predict(organ, appearance, voters, forest.wide_probes)
        faces[organ], sd[organ] = _poll(positions + offsets, variances, _WIDE_SHARE)
    return faces, sd


def _vote_on_face(
    appearance: Appearance, forest: Forest, organ: int, face: int, voters: np.ndarray, first: float, first_sd: float
) -> tuple[float, float]:
    """Both passes, mixed: the first keeps its weight where the second is unsure, or sees only part of the face."""
    offsets, variances = forest.by_face.predict(organ * 6 + face, appearance, voters, forest.near_probes)
    (near,), (near_sd,) = _poll(appearance.positions(voters)[:, [face // 2]] + offsets, variances, _FACE_SHARE)
    trust = 1 / (1 + _FIRST_PASS_WEIGHT * (near_sd / first_sd) ** 2 * (_FACE_VOTERS / len(voters)) ** 2)
    variance = trust * near_sd**2 + (1 - trust) * first_sd**2 + trust * (1 - trust) * (near - first) ** 2
    return trust * near + (1 - trust) * first, np.sqrt(variance)


def points_near_face(box: np.ndarray, face: int, unit_points: np.ndarray, reach: float = FACE_REACH) -> np.ndarray:
    """Spread points of the unit cube over a slab around one face of a box."""
    low, high = box[0::2].copy(), box[1::2].copy()
    low[face // 2], high[face // 2] = box[face] - reach, box[face] + reach
    return low + unit_points * (high - low)


def share_in_view(faces: np.ndarray, upright: Grid) -> np.ndarray:
    corners = upright.corners()
    low, high = faces[:, 0::2], faces[:, 1::2]
    seen = np.minimum(high, corners.max(axis=0)) - np.maximum(low, corners.min(axis=0))
    return (seen / (high - low)).clip(0, 1).prod(axis=1)


def _poll(votes: np.ndarray, variances: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """For each face, the median of the surest votes, and their spread including each vote's own."""
    count = max(int(share * len(votes)), _MIN_VOTERS // 2)
    surest = np.argpartition(variances, count - 1, axis=0)[:count]
    votes, variances = np.take_along_axis(votes, surest, 0), np.take_along_axis(variances, surest, 0)
    return np.median(votes, axis=0), np.sqrt(votes.var(axis=0) + variances.mean(axis=0) + 1)
