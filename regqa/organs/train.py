"""Growing a forest."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from regqa.core.image import Image
from regqa.core.overlap import mean_present
from regqa.organs.augment import Example, random_view, vary
from regqa.organs.features import Appearance, draw_probes
from regqa.organs.forest import Forest, Trees
from regqa.organs.localize import FACE_REACH, NoOrgans, points_near_face, share_in_view, vote

HELD_OUT_SHARE = 0.2
_COVERED_BY_TWO_SD = 94  # percent

Samples = tuple[np.ndarray, np.ndarray]  # voxels' features, and their offsets to faces


@dataclass(frozen=True)
class Effort:
    """The sizes that decide a forest's accuracy, bytes and training time."""

    variations: int = 12  # of each scan
    most_variations: int = 700  # in all, unless there are more scans than that
    organ_trees: int = 4
    organ_voters: int = 150  # in each variation
    organ_leaf: int = 24
    face_trees: int = 6
    face_voters: int = 80
    face_leaf: int = 20
    probes: int = 400


@dataclass(frozen=True)
class Training:
    forest: Forest
    held_out: int  # scans
    wall_errors: np.ndarray  # mm for each organ on those scans, NaN where none shows it


def grow_forest(
    organs: tuple[str, ...],
    examples: list[Example],
    seed: int = 0,
    jobs: int = 1,
    effort: Effort = Effort(),
    advance: Callable[[], object] = lambda: None,
) -> Training:
    """Grow a trial forest to measure on held-out scans, then the real one on all. Each organ advances twice."""
    rng = np.random.default_rng(seed)
    probes = draw_probes(rng, effort.probes, 220), draw_probes(rng, effort.probes, 70)
    examples = _complete_cut_faces(examples)
    count = max(len(examples), min(effort.most_variations, effort.variations * len(examples)))
    sources = np.arange(count) % len(examples)
    variations = [vary(examples[source], rng) for source in sources]
    held_out = _choose_held_out(examples, rng)

    def grow(variations: list[Example], effort: Effort) -> Forest:
        def grow_organ(organ: int) -> tuple[Trees, Trees]:
            trees = _grow_organ(variations, organ, probes, effort, np.random.default_rng([seed, organ]))
            advance()
            return trees

        with ThreadPoolExecutor(jobs) as threads:
            by_organ, by_face = zip(*threads.map(grow_organ, range(len(organs))), strict=True)
        return Forest(
            organs, *probes, Trees.joined(list(by_organ), len(organs)), Trees.joined(list(by_face), 6 * len(organs))
        )

    trial_effort = replace(effort, organ_trees=(effort.organ_trees + 1) // 2, face_trees=(effort.face_trees + 1) // 2)
    trial = grow(
        [variation for variation, source in zip(variations, sources, strict=True) if source not in held_out],
        trial_effort,
    )
    errors, findings = _measure(trial, [examples[index] for index in held_out], rng)
    return Training(replace(grow(variations, effort), **findings), len(held_out), errors)


def _choose_held_out(examples: list[Example], rng: np.random.Generator) -> list[int]:
    """A random fifth of the scans, but never the last one that shows an organ."""
    labelled = np.array([np.isfinite(example.faces[:, 0]) for example in examples])
    held_out: list[int] = []
    for index in rng.permutation(len(examples)).tolist():
        if (
            len(held_out) < max(1, round(HELD_OUT_SHARE * len(examples)))
            and np.delete(labelled, [*held_out, index], axis=0).any(axis=0).all()
        ):
            held_out.append(index)
    return held_out


def _complete_cut_faces(examples: list[Example]) -> list[Example]:
    """Move each cut face outwards until its organ has the size that it has, on average, where it is whole."""
    faces, cut = np.array([example.faces for example in examples]), np.array([example.cut for example in examples])
    sizes = faces[..., 1::2] - faces[..., 0::2]
    cut_faces = cut[..., 0::2].astype(int) + cut[..., 1::2]
    usual = mean_present(np.where(cut_faces, np.nan, sizes), axis=0)
    missing = np.nan_to_num(usual - sizes).clip(0) / cut_faces.clip(1)
    faces += np.where(cut, missing.repeat(2, axis=2) * np.tile([-1, 1], 3), 0)
    return [replace(example, faces=completed) for example, completed in zip(examples, faces, strict=True)]


def _appearance(coarse: Image) -> Appearance:
    return Appearance.of(Image(coarse.voxels.astype(np.float32), coarse.grid))


def _grow_organ(
    variations: list[Example],
    organ: int,
    probes: tuple[np.ndarray, np.ndarray],
    effort: Effort,
    rng: np.random.Generator,
) -> tuple[Trees, Trees]:
    """Only scans that label the organ are learnt from, and a cut face serves the second pass only if none is whole."""
    showing = [example for example in variations if np.isfinite(example.faces[organ, 0])]
    never_whole = np.all([example.cut[organ] for example in showing], axis=0)
    boost = min(3.0, len(variations) / len(showing)) * min(1.0, effort.most_variations / len(variations))
    wide: list[Samples] = []
    near: list[list[Samples]] = [[] for _ in range(6)]
    for example in showing:
        appearance, box = _appearance(example.coarse), example.faces[organ]
        if appearance.body.any():
            wide.append(_organ_samples(appearance, box, probes[0], max(1, int(effort.organ_voters * boost)), rng))
        for face in np.flatnonzero(~example.cut[organ] | never_whole).tolist():
            count = max(1, int(effort.face_voters * boost))
            near[face].append(_face_samples(appearance, box, face, probes[1], count, rng))
    by_face = [_grow_group(samples, effort.face_trees, effort.face_leaf, rng) for samples in near]
    return _grow_group(wide, effort.organ_trees, effort.organ_leaf, rng), Trees.joined(by_face, 6)


def _organ_samples(
    appearance: Appearance, box: np.ndarray, probes: np.ndarray, count: int, rng: np.random.Generator
) -> Samples:
    """Voxels near the organ cast the votes that count, so they give most of the samples."""
    body = np.argwhere(appearance.body)
    candidates = body[rng.integers(len(body), size=4 * count)]
    distances = np.linalg.norm(appearance.positions(candidates) - (box[0::2] + box[1::2]) / 2, axis=1)
    voters = candidates[np.argsort(distances * rng.random(len(candidates)) ** 0.5)[:count]]
    return appearance.features(voters, probes), box - appearance.positions(voters).repeat(2, axis=1)


def _face_samples(
    appearance: Appearance, box: np.ndarray, face: int, probes: np.ndarray, count: int, rng: np.random.Generator
) -> Samples:
    """The first pass will be off, so the slab is thicker than at voting, and its sides stray."""
    unit_points = rng.random((count, 3))
    strayed = box + rng.normal(0, 8, 6) * (np.arange(6) != face)
    voters = appearance.voxels_at(points_near_face(strayed, face, unit_points, 1.6 * FACE_REACH))
    return appearance.features(voters, probes), box[face] - appearance.positions(voters)[:, [face // 2]]


def _grow_group(samples: list[Samples], count: int, leaf_size: int, rng: np.random.Generator) -> Trees:
    features = np.asfortranarray(np.concatenate([sample[0] for sample in samples])).astype(np.float32)
    offsets = np.concatenate([sample[1] for sample in samples])
    if not len(offsets):  # the face was never in view, so its one leaf knows nothing
        features = np.zeros((2, features.shape[1]), np.float32)
        offsets = np.array([[-999.0], [999.0]]).repeat(offsets.shape[1], axis=1)
    return Trees.joined([_grow_tree(features, offsets, leaf_size, int(rng.integers(2**31))) for _ in range(count)], 1)


def _grow_tree(features: np.ndarray, offsets: np.ndarray, leaf_size: int, seed: int) -> Trees:
    model = ExtraTreeRegressor(max_features=0.08, min_samples_leaf=leaf_size, random_state=seed)
    tree = model.fit(features, offsets, check_input=False).tree_
    is_leaf = tree.children_left < 0
    leaf_row = np.cumsum(is_leaf) - 1
    rows, mean = leaf_row[tree.apply(features)], tree.value[is_leaf, :, 0]
    squares = np.column_stack([np.bincount(rows, column**2) for column in (offsets - mean[rows]).T])
    return Trees(
        roots=np.zeros((1, 1), np.int32),
        feature=np.where(is_leaf, -1, tree.feature).astype(np.int16),
        threshold=tree.threshold.clip(0).astype(np.uint8),
        link=np.where(is_leaf, leaf_row, tree.children_right),
        # Half a millimetre is finer than the forest can tell, and rounded values compress well.
        mean=(np.rint(mean * 2) / 2).astype(np.float16),
        sd=(np.rint(np.sqrt(squares / np.bincount(rows)[:, None]) * 2) / 2).astype(np.float16),
    )


def _measure(forest: Forest, examples: list[Example], rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """Wall errors, and the forest's fields that come from held-out scans: whole ones, and views cut from them."""
    errors, scores, usual = [np.full((len(forest.organs), 6), np.nan)], [], []
    for example in examples:
        whole = example.coarse
        for view in [whole, *(whole.cropped(random_view(whole.grid.shape, rng)) for _ in range(2))]:
            appearance = _appearance(view)
            try:
                votes = vote(appearance, forest)
            except NoOrgans:
                continue
            judged = (share_in_view(example.faces, view.grid) >= 0.75)[:, None] & ~example.cut
            errors.append(np.where(judged, np.abs(votes.faces - example.faces), np.nan))
            scores += (errors[-1] / votes.sd)[judged].tolist()
            usual.append((votes.scatter, appearance.girth))
    findings = {}
    if usual:
        findings["usual_doubt"], findings["usual_girth"] = np.median(usual, axis=0).tolist()
    if scores:
        findings["sd_scale"] = max(float(np.percentile(scores, _COVERED_BY_TWO_SD)) / 2, 0.1)
    return mean_present(np.concatenate(errors, axis=1)), findings
