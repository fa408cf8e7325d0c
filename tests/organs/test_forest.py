import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit
from sklearn.tree import ExtraTreeRegressor

from make_sample_data import ORGANS, make_torso
from regqa.core.boxes import FACES
from regqa.core.image import Grid, Image, apply_matrix, scale_and_shift
from regqa.io.boxes import read_boxes
from regqa.io.images import read_image, read_labels
from regqa.io.tables import write_table
from regqa.organs import train
from regqa.organs.features import WINDOWS, Appearance, coarsen, draw_probes
from regqa.organs.forest_files import forest_path, read_forest
from regqa.organs.hounsfield import why_not_hounsfield
from regqa.organs.known_boxes import boxes_of_labels
from regqa.organs.localize import find_organs
from regqa.pipeline.single import register_linear
from regqa.pipeline.training import train_forest
from tests.commands import refusal, regqa, rows_of
from tests.phantoms import SAMPLES, make_head, save, voxels_of

QUICK = train.Effort(variations=12, organ_trees=3, face_trees=2, face_voters=40)
IMAGE = SAMPLES / "images/torso_07.nii.gz"


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    """The paper's nine organs, learnt from the five atlases of the sample cohort."""
    path = tmp_path_factory.mktemp("forest") / "forest.npz"
    train_forest(SAMPLES / "cohort.csv", path, effort=QUICK)
    return path


def true_faces(number):
    labels = read_labels(SAMPLES / f"labels/torso_{number:02}.nii.gz")
    return np.array([box.faces for box in boxes_of_labels(labels, np.arange(1, 10))])


def test_features_are_box_means():
    rng = np.random.default_rng(0)
    voxels = rng.uniform(-1000, 500, (12, 10, 14)).astype(np.float32)
    probes, places = draw_probes(rng, 40, 60), rng.integers(10, size=(5, 3))
    features = Appearance.of(Image(voxels, Grid(voxels.shape, np.eye(4)))).features(places, probes)

    def mean(place, box):
        low, high = WINDOWS[box[0]]
        first, last = ((place + box[1:4] + sign * box[4:]).clip(0, np.array(voxels.shape) - 1) for sign in (-1, 1))
        return np.floor((voxels[tuple(map(slice, first, last + 1))].clip(low, high) - low) * 255 / (high - low)).mean()

    for row, column in np.ndindex(features.shape):
        first, second = probes[column]
        expected = (
            mean(places[row], first)
            if second[0] < 0
            else (mean(places[row], first) - mean(places[row], second) + 255) / 2
        )
        assert abs(features[row, column] - expected) <= 1


def test_trees_as_arrays_predict_as_scikit_learn_does():
    appearance, rng = Appearance.of(coarsen(read_image(IMAGE))), np.random.default_rng(0)
    voxels, probes = rng.integers(appearance.grid.shape, size=(1200, 3)), draw_probes(rng, 50, 100)
    features, offsets = appearance.features(voxels, probes), voxels.astype(float)
    trees = train._grow_group([(features[:1000], offsets[:1000])], 1, 5, np.random.default_rng(3))
    model = ExtraTreeRegressor(
        max_features=0.08, min_samples_leaf=5, random_state=int(np.random.default_rng(3).integers(2**31))
    )
    expected = model.fit(features[:1000], offsets[:1000]).predict(features[1000:])
    np.testing.assert_allclose(trees.predict(0, appearance, voxels[1000:], probes)[0], expected, atol=0.26)


@pytest.mark.parametrize("number", [5, 6, 7])
def test_all_nine_organs_are_found_in_new_scans(forest, number):
    boxes = find_organs(read_image(SAMPLES / f"images/torso_{number:02}.nii.gz"), read_forest(forest)).only(
        list(ORGANS)
    )
    assert np.abs(boxes.faces - true_faces(number)).mean(axis=1).max() < 9
    assert boxes.in_view.min() > 0.9


def test_the_shipped_forest_knows_its_organs_and_finds_them_in_a_phantom():
    assert forest_path(None).stat().st_size < 20e6
    names = ["lung_left", "lung_right", "heart", "liver", "spleen"]
    boxes = find_organs(read_image(IMAGE), read_forest())
    assert {"kidney_left", "kidney_right", "femoral_head_left", "femoral_head_right"} < set(boxes.organs)
    assert (
        np.linalg.norm(boxes.only(names).centres - true_faces(7)[:5].reshape(-1, 3, 2).mean(axis=2), axis=1).max() < 30
    )


def test_localize_writes_boxes_maps_and_a_picture(forest, tmp_path):
    source = nib.load(IMAGE)
    chest = save(tmp_path / "chest.nii", voxels_of(IMAGE)[..., 54:], source.slicer[:, :, 54:].affine, "LPS")
    regqa(
        "localize",
        chest,
        "-o",
        tmp_path / "b.csv",
        "--forest",
        forest,
        "--maps",
        tmp_path / "m.nii",
        "--plot",
        tmp_path / "p.png",
    )
    rows = {row["organ"]: row for row in rows_of(tmp_path / "b.csv")}
    assert list(rows["heart"]) == ["organ", *FACES, *(f"{face}_sd" for face in FACES), "in_view"]
    assert (float(rows["heart"]["in_view"]), float(rows["pelvis_left"]["in_view"])) == (1, 0)
    assert float(rows["pelvis_left"]["z_min_sd"]) > float(rows["heart"]["z_min_sd"])
    boxes, maps = read_boxes(tmp_path / "b.csv"), nib.load(tmp_path / "m.nii")
    point = apply_matrix(maps.affine, [30, 20, 15])
    expected = expit((point - boxes.faces[:, 0::2]) / boxes.sd[:, 0::2]) * expit(
        (boxes.faces[:, 1::2] - point) / boxes.sd[:, 1::2]
    )
    np.testing.assert_allclose(maps.dataobj[30, 20, 15], expected.prod(axis=1), atol=1e-5)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_localize_says_why_it_has_no_answer(tmp_path):
    head = make_head(0)[0]
    cases = {
        "2D": voxels_of(IMAGE)[:, :, 40],
        "not Hounsfield": voxels_of(IMAGE) + 1024,
        "does not show the part of the body": np.where(head > 100, head / 4 - 70, -1000),
    }
    for cause, voxels in cases.items():
        (line,) = refusal("localize", save(tmp_path / "a.nii", voxels, scale_and_shift(6)), "-o", tmp_path / "b.csv")
        assert "a.nii" in line
        assert cause in line
    assert not (tmp_path / "b.csv").exists()


def test_a_body_that_is_mostly_fat_is_still_ct():
    image = read_image(IMAGE)
    voxels = np.pad(image.voxels, [(12, 12), (10, 10), (0, 0)], constant_values=-1000)
    layer = ndimage.binary_dilation(voxels > -300, iterations=12) & (voxels < -100)
    layer &= ~ndimage.binary_fill_holes(voxels > -300, np.ones((3, 3, 1)))
    voxels[layer] = np.random.default_rng(0).normal(-105, 8, layer.sum())
    assert np.mean(voxels[voxels > -500] < 0) > 0.8
    obese = Image(voxels, Grid(voxels.shape, image.grid.affine @ scale_and_shift(shift=[-12, -10, 0])))
    assert why_not_hounsfield(obese) is None
    found, lean = (find_organs(scan, read_forest()).only(["lung_left", "liver"]) for scan in (obese, image))
    assert np.linalg.norm(found.centres - lean.centres, axis=1).max() < 40


def padded(voxels):
    voxels[:2], voxels[-2:], voxels[..., -4:] = -3024, -3024, -3024


def table(voxels):
    voxels[4:-4, 1] = 300


def metal(voxels):
    voxels[18:23, 22:27, :14] = 20000


def missing_leg(voxels):
    voxels[:32, :, :14] = -1000


@pytest.mark.parametrize("harm", [padded, table, metal, missing_leg])
def test_a_partial_view_a_metre_away_is_aligned_whatever_is_in_it(forest, tmp_path, harm):
    voxels, affine = voxels_of(IMAGE)[..., :57].copy(), scale_and_shift(shift=[0, 0, 1000]) @ nib.load(IMAGE).affine
    harm(voxels)
    matrix = register_linear(
        SAMPLES / "images/torso_08.nii.gz",
        save(tmp_path / "m.nii", voxels, affine),
        tmp_path / "t.tfm",
        "similarity",
        forest=forest,
    )
    fixed, moving = (true_faces(number)[5:].reshape(-1, 3, 2).mean(axis=2) for number in (8, 7))
    assert np.linalg.norm(apply_matrix(matrix, fixed) - moving - [0, 0, 1000], axis=1).mean() < 20


def test_a_chest_and_a_pelvis_are_reported_and_do_not_stop_a_cohort(forest, tmp_path):
    for name, number, cut in (("chest", 5, np.s_[63:]), ("pelvis", 6, np.s_[:28]), ("whole", 7, np.s_[:])):
        nib.save(nib.load(SAMPLES / f"images/torso_0{number}.nii.gz").slicer[:, :, cut], tmp_path / f"{name}.nii")
    output = regqa(
        "register-linear", tmp_path / "chest.nii", tmp_path / "pelvis.nii", "-o", tmp_path / "t.tfm", "--forest", forest
    )
    assert "no anatomy in common" in output
    assert (tmp_path / "t.tfm").exists()
    (tmp_path / "c.csv").write_text(
        f"id,image,labels\nchest,chest.nii,\npelvis,pelvis.nii,\nwhole,whole.nii,{SAMPLES}/labels/torso_07.nii.gz\n"
    )
    assert "2 pairs have no anatomy in common: chest/pelvis, pelvis/chest" in regqa(
        "run", tmp_path / "c.csv", "-o", tmp_path / "out", "--forest", forest
    )
    flags = {(row["target"], row["label"]): row["flag"] for row in rows_of(tmp_path / "out/segmentations/volumes.csv")}
    assert flags["chest", "8"] == flags["pelvis", "3"] == "outside the field of view"
    assert flags["chest", "3"] == flags["pelvis", "8"] == ""


def test_saved_boxes_and_transforms_give_the_same_pair_files(forest, tmp_path):
    names = ["torso_00", "torso_05", "torso_06"]
    images = [SAMPLES / f"images/{name}.nii.gz" for name in names]
    write_table(
        tmp_path / "c.csv",
        ("id", "image", "labels"),
        zip(names, map(str, images), [f"{SAMPLES}/labels/torso_00.nii.gz", "", ""], strict=True),
    )
    for name, image in zip(names, images, strict=True):
        regqa("localize", image, "-o", tmp_path / f"boxes/{name}.csv", "--forest", forest)
    saved = tmp_path / "linear/torso_00/torso_05.tfm"
    regqa(
        "register-linear",
        images[1],
        images[0],
        "-o",
        saved,
        "--fixed-boxes",
        tmp_path / "boxes/torso_05.csv",
        "--moving-boxes",
        tmp_path / "boxes/torso_00.csv",
    )
    regqa("register-all-pairs", tmp_path / "c.csv", "-o", tmp_path / "direct", "--forest", forest)
    regqa(
        "register-all-pairs",
        tmp_path / "c.csv",
        "-o",
        tmp_path / "staged",
        "--boxes",
        tmp_path / "boxes",
        "--linear",
        tmp_path / "linear",
    )
    for path in (tmp_path / "direct").glob("*/*.npz"):
        direct, staged = np.load(path), np.load(tmp_path / "staged" / path.parent.name / path.name)
        assert np.array_equal(direct["linear"], staged["linear"])
        assert np.array_equal(direct["displacements"], staged["displacements"])
    corrected = tmp_path / "boxes/torso_06.csv"
    corrected.write_text("\n".join(corrected.read_text().splitlines()[:-1]))
    assert "4 to register" in regqa(
        "register-all-pairs",
        tmp_path / "c.csv",
        "-o",
        tmp_path / "staged",
        "--boxes",
        tmp_path / "boxes",
        "--linear",
        tmp_path / "linear",
        "--dry-run",
    )


def test_training_from_organ_masks_with_cut_faces_and_missing_organs_is_seeded(tmp_path):
    for number in range(6):
        scan, labels, affine = make_torso(100 + number)
        top = 80 if number % 2 else None  # through the lungs
        save(tmp_path / f"cohort/s{number}/ct.nii.gz", scan[..., :top], affine)
        for name, value in (("lung_left", 1), ("liver", 4 if number > 1 else 99)):
            save(
                tmp_path / f"cohort/s{number}/segmentations/{name}.nii.gz",
                (labels == value)[..., :top].astype(np.uint8),
                affine,
            )
    for jobs in (1, 2):
        output = regqa(
            "train-forest", tmp_path / "cohort", "-o", tmp_path / f"{jobs}.npz", "--variations", 3, "--jobs", jobs
        )
    assert "Wall error on 1 held-out scans" in output
    assert (tmp_path / "1.npz").read_bytes() == (tmp_path / "2.npz").read_bytes()
    boxes = find_organs(read_image(IMAGE), read_forest(tmp_path / "1.npz")).only(["lung_left", "liver"])
    errors = np.abs(boxes.faces - true_faces(7)[[0, 3]])
    assert errors.mean() < 8
    assert errors[0, 5] < 15


def test_training_from_a_box_table(tmp_path):
    rows = [(f"torso_0{number}", "spleen", *true_faces(number)[4].tolist()) for number in range(6)]
    write_table(tmp_path / "boxes.csv", ("id", "organ", *FACES), rows)
    training = train_forest(SAMPLES, tmp_path / "f.npz", tmp_path / "boxes.csv", effort=QUICK)
    assert training.forest.organs == ("spleen",)
    assert training.wall_errors[0] < 9
