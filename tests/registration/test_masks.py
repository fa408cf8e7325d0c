import numpy as np
import pytest

import regqa as package
from regqa.core.image import apply_matrix
from tests.commands import pair_times, refusal, regqa, rewritten
from tests.phantoms import make_head, mean_overlap, nifti, save

(FIXED, FIXED_LABELS), (MOVING, MOVING_LABELS) = make_head(0, (40, 44, 36), 1.3), make_head(1, (40, 44, 36), 1.3)
LESION = np.linalg.norm(np.moveaxis(np.indices(FIXED.shape), 0, -1) - [20, 31, 20], axis=-1) < 8


def with_lesion(scan, seed):
    return nifti(
        np.where(LESION, np.random.default_rng(seed).normal(3000 * seed, 500, scan.shape), scan).astype(np.float32)
    )


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_what_lies_outside_a_mask_changes_nothing_and_the_rest_is_aligned(side):
    def register(stage, seed, mask):
        scans = {"fixed": nifti(FIXED), "moving": nifti(MOVING)}
        return stage(**scans | {side: with_lesion(FIXED if side == "fixed" else MOVING, seed), f"{side}_mask": mask})

    mask = nifti((~LESION).astype(np.uint8) * 255, orientation="LPS")
    assert np.array_equal(*(register(package.register_linear, seed, mask) for seed in (1, 2)))
    first, second = (register(package.register, seed, mask) for seed in (1, 2))
    assert np.array_equal(first.transform.field, second.transform.field)

    def dice(registration):
        carried = np.asarray(registration.warp(nifti(MOVING_LABELS), labels=True).dataobj)
        return mean_overlap(carried * outside, FIXED_LABELS * outside)

    clean = package.register(nifti(FIXED), nifti(MOVING))
    outside = ~LESION if side == "fixed" else clean.warp(mask, labels=True).get_fdata() > 0
    assert dice(first) > dice(clean) - 0.02
    assert dice(first) > dice(register(package.register, 1, None))


@pytest.mark.parametrize("side", ["fixed_mask", "moving_mask"])
def test_a_mask_chooses_between_two_parts_that_move_apart(side):
    moving = np.concatenate([np.roll(FIXED[:20], 2, axis=1), np.roll(FIXED[20:], -2, axis=1)])
    for part, shift in ((np.s_[:18], 2.5), (np.s_[22:], -2.5)):
        mask = np.zeros(FIXED.shape, np.uint8)
        mask[part] = 1
        matrix = package.register_linear(nifti(FIXED), nifti(moving), model="rigid", **{side: nifti(mask)})
        centre = apply_matrix(nifti(FIXED).affine, np.argwhere(mask).mean(axis=0))
        np.testing.assert_allclose(apply_matrix(matrix, centre) - centre, [0, shift, 0], atol=0.4)


def test_a_cohorts_mask_gives_the_single_pair_and_redoes_only_its_scans_pairs(study):
    mask = np.ones((30, 34, 28), np.uint8)
    mask[10:16, 8:14] = 0
    rows = [f"s{n},images/s{n}.nii.gz,{f'labels/s{n}.nii.gz' * (n < 5)},{'mask.nii' * (n == 6)}" for n in range(8)]
    (study / "c.csv").write_text("\n".join(["id,image,labels,Registration mask", *rows]))
    for bad, cause in ((mask[1:], "does not fit"), (mask * 0, "is empty")):
        save(study / "mask.nii", bad)
        assert f"mask.nii: {cause}" in refusal("check", study / "c.csv")[0]
    save(study / "mask.nii", mask)
    assert (
        "have changed: s6" in refusal("compose-loops", study / "c.csv", study / "out/pairs", "-o", study / "l.npz")[0]
    )
    before = pair_times(study / "out/pairs")
    regqa("register-all-pairs", study / "c.csv", "-o", study / "out/pairs")
    assert ["s6" in pair for pair in rewritten(before, study / "out/pairs")] == [True] * 14
    scans = (study / f"images/{name}.nii.gz" for name in ("s1", "s6"))
    regqa("register", *scans, "--moving-mask", study / "mask.nii", "-o", study / "p.npz")
    assert (study / "p.npz").read_bytes() == (study / "out/pairs/s6/s1.npz").read_bytes()
