import numpy as np
import pytest

from regqa.execution.shards import Shard
from regqa.study.plan import choose_partners
from tests.commands import pair_times, refusal, regqa, rewritten, rows_of
from tests.phantoms import make_cohort, make_head, save


@pytest.mark.parametrize("count", range(7))
@pytest.mark.parametrize("targets", [9, 40])
def test_partners_are_mutual_few_and_stable(count, targets):
    names = [f"scan-{number}" for number in range(targets + 1)]
    before, after = choose_partners(names[:-1], count), choose_partners(names, count)
    assert all(name in before[partner] and name != partner for name in before for partner in before[name])
    assert all(count - count % 2 <= len(partners) <= count for partners in before.values())
    assert sum(before[name] != after[name] for name in before) <= 3 * count + 4 * (count % 2)
    assert before == choose_partners(names[-2::-1], count)


@pytest.mark.parametrize(("items", "count"), [(56, 5), (3, 8), (1000, 7)])
def test_shards_are_even_and_cover_everything_once(items, count):
    parts = [Shard(index, count).of(range(items)) for index in range(count)]
    assert [item for part in parts for item in part] == list(range(items))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize(("scans", "atlases", "cause"), [(5000, 1, "24,995,000 pairs"), (1100, 1000, "loop values")])
def test_too_much_work_is_refused_before_any_scan_is_read(tmp_path, scans, atlases, cause):
    rows = [f"s{n},gone/{n}.nii,{'gone.nii' * (n < atlases)}" for n in range(scans)]
    (tmp_path / "c.csv").write_text("\n".join(["id,image,labels", *rows]))
    (line,) = refusal("run", tmp_path / "c.csv", "-o", tmp_path / "out", "--partners", "all")
    assert cause in line


def test_a_run_with_partners(tmp_path):
    cohort, out = make_cohort(tmp_path, scans=11, atlases=3, shape=(56, 64)), tmp_path / "out"
    assert "70 pairs, 70 to register, in about" in regqa("run", cohort, "-o", out, "--partners", 2, "--dry-run")
    assert not out.exists()
    regqa("run", cohort, "-o", out, "--partners", 2)
    before, table = pair_times(out / "pairs"), np.load(out / "loops.npz")
    ids = table["ids"]
    assert {f"{ids[loop[leg - 1]]}/{ids[loop[leg]]}" for loop in table["loops"] for leg in range(3)} == before.keys()
    assert len(before) == 70
    assert all(float(row["dice"]) > 0.85 for row in rows_of(out / "selection.csv"))

    save(cohort / "images/new.nii.gz", make_head(30, (56, 64))[0])
    regqa("run", cohort, "-o", out, "--partners", 2)
    assert ["new" in pair for pair in rewritten(before, out / "pairs")] == [True] * 10
    (cohort / "truth/s5.nii.gz").rename(cohort / "labels/s5.nii.gz")
    assert (
        "before these scans were atlases: s5"
        in refusal("compose-loops", cohort, out / "pairs", "-o", out / "loops.npz")[0]
    )
