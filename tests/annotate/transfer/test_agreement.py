import numpy as np
import pytest

from tests.annotate.transfer.scenes import CONCEPTS, guide, point, scene
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Support
from tide_schema.format.records import Mark

either = pytest.mark.parametrize("strict", [True, False])


def renamed(one, **names):
    return Support(one.view, {names.get(name, name): mark for name, mark in one.marks.items()})


def kept(guides, strict, concepts=CONCEPTS):
    return [set(marks) for marks in cross_check(concepts, guides, strict=strict).kept]


@either
@pytest.mark.parametrize("mark", [Mark, point])
def test_marks_that_agree_are_all_kept(strict, mark):
    guides = [guide(seed, mark=mark) for seed in range(3)]
    agreement = cross_check(CONCEPTS, guides, strict=strict)
    assert agreement.kept == [one.marks for one in guides]
    assert list(agreement.scores) == CONCEPTS and all(0.6 < score <= 1 for score in agreement.scores.values())


@either
def test_nested_concepts_do_not_contradict_each_other(strict):
    concepts = ["head", "eye"]
    assert kept([guide(seed, parts=concepts) for seed in range(3)], strict, concepts) == [set(concepts)] * 3


def test_swapped_names_are_dropped_when_strict_and_otherwise_put_back():
    right = guide(1)
    guides = [guide(0), renamed(right, head="tail", tail="head"), guide(2)]
    assert kept(guides, True) == [set(CONCEPTS), {"body"}, set(CONCEPTS)]
    assert cross_check(CONCEPTS, guides, strict=False).kept == [guides[0].marks, right.marks, guides[2].marks]


@either
def test_a_mark_on_the_background_is_dropped(strict):
    view, masks = scene(2)
    stray = Support(view, {"head": Mark(~np.any(list(masks.values()), axis=0))})
    assert kept([guide(0), guide(1), stray], strict) == [set(CONCEPTS), set(CONCEPTS), set()]


@pytest.mark.parametrize("count", [2, 3])
def test_a_concept_on_which_none_agree_is_lost_only_when_strict(count):
    guides = [renamed(guide(seed, [name]), **{name: "wing"}) for seed, name in enumerate(CONCEPTS[:count])]
    assert kept(guides, True, ["wing"]) == [set()] * count
    assert kept(guides, False, ["wing"]) == [{"wing"}] * count
    assert cross_check(["wing"], guides).scores["wing"] < 0.3


def test_lenience_never_takes_a_concepts_last_marks():
    wrong = [renamed(guide(2, ["head"]), head="wing"), renamed(guide(3, ["tail"]), tail="wing")]
    assert kept([guide(0), guide(1), *wrong], False, [*CONCEPTS, "wing"])[2:] == [{"wing"}] * 2


@either
@pytest.mark.parametrize("others", [0, 1])
def test_a_concepts_only_mark_is_kept_and_not_scored(strict, others):
    guides = [guide(0), guide(1, ["head"])][: 1 + others]
    agreement = cross_check([*CONCEPTS, "wing"], guides, strict=strict)
    assert agreement.kept == [one.marks for one in guides]
    assert list(agreement.scores) == ["head"] * others
