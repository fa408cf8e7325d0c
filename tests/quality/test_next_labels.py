import numpy as np

from regqa.quality.loop_table import LoopTable
from regqa.quality.next_labels import suggest_labels


def test_one_scan_of_an_unserved_group_is_worth_labelling_before_a_lone_worse_one():
    groups = np.array([0, 0, 0, 0, 1, 1, 1, 1, 2])
    dice = np.where(groups[:, None] == groups, 0.95, 0.7)
    loops = np.array([(i, j, k) for i in range(3) for j in range(9) for k in range(9) if len({i, j, k}) == 3])
    i, j, k = loops.T
    table = LoopTable(
        list("abcdefghi"), np.array([1]), loops, (dice[i, j] * dice[j, k] * dice[k, i])[:, None], np.arange(3)
    )
    first, second = suggest_labels(table, {3: 0.95, 4: 0.7, 5: 0.7, 6: 0.7, 7: 0.7, 8: 0.6}, 2)
    assert (groups[first.scan], first.also_serves, second.scan) == (1, 3, 8)
