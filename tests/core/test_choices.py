import pytest

from regqa.core.errors import RegqaError
from regqa.pipeline.all_pairs import PairSettings, register_all_pairs
from regqa.pipeline.estimate import estimate_dice, select_atlas
from regqa.pipeline.segmentation import segment
from regqa.pipeline.single import register_linear

MISTYPED = {
    "method 'opt-mult'": lambda: estimate_dice("out/loops.npz", "new", method="opt-mult"),
    "fusion 'weigthed'": lambda: segment(".", "out/pairs", "out/dice.csv", "new", fusion="weigthed"),
    "model 'afine'": lambda: register_linear("images/s0.nii.gz", "images/s1.nii.gz", "new.tfm", model="afine"),
    "optimizer 'adam'": lambda: register_linear("images/s0.nii.gz", "images/s1.nii.gz", "new.tfm", optimizer="adam"),
    "top must": lambda: select_atlas("out/dice.csv", "new", top=-1),
    "partners must": lambda: register_all_pairs(".", "new", PairSettings(partners="every")),
    "jobs must": lambda: register_all_pairs(".", "new", jobs=-1),
}


@pytest.mark.parametrize("cause", MISTYPED)
def test_a_mistyped_argument_is_refused_from_python(study, monkeypatch, cause):
    monkeypatch.chdir(study)
    with pytest.raises(RegqaError, match=cause):
        MISTYPED[cause]()
    assert not list(study.glob("new*"))
