import numpy as np
import pytest

from tests.annotate.transfer.scenes import CONCEPTS, guide, point, scene
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Support
from tide_schema.format.records import Mark


def renamed(one, **names):
    return Support(one.view, {names.get(name, name): mark for name, mark in one.marks.items()})


def kept(guides, concepts=CONCEPTS):
    return [set(marks) for marks in cross_check(concepts, guides).kept]


@pytest.mark.parametrize("mark", [Mark, point])
def test_marks_that_agree_are_all_kept(mark):
    guides = [guide(seed, mark=mark) for seed in range(3)]
    agreement = cross_check(CONCEPTS, guides)
    assert agreement.kept == [one.marks for one in guides]
    assert list(agreement.scores) == CONCEPTS and all(0.6 < score <= 1 for score in agreement.scores.values())


def test_nested_concepts_do_not_contradict_each_other():
    concepts = ["head", "eye"]
    assert kept([guide(seed, parts=concepts) for seed in range(3)], concepts) == [set(concepts)] * 3


def test_swapped_names_are_dropped():
    guides = [guide(0), renamed(guide(1), head="tail", tail="head"), guide(2)]
    assert kept(guides) == [set(CONCEPTS), {"body"}, set(CONCEPTS)]


def test_a_mark_on_the_background_is_dropped():
    view, masks = scene(2)
    stray = Support(view, {"head": Mark(~np.any(list(masks.values()), axis=0))})
    assert kept([guide(0), guide(1), stray]) == [set(CONCEPTS), set(CONCEPTS), set()]


@pytest.mark.parametrize("count", [2, 3])
def test_a_concept_on_which_none_agree_is_lost(count):
    guides = [renamed(guide(seed, [name]), **{name: "wing"}) for seed, name in enumerate(CONCEPTS[:count])]
    assert kept(guides, ["wing"]) == [set()] * count
    assert cross_check(["wing"], guides).scores["wing"] < 0.3


def test_a_concepts_only_mark_is_dropped_and_not_scored():
    guides = [guide(0), guide(1, ["head"])]
    assert kept(guides) == [{"head"}] * 2 and list(cross_check(CONCEPTS, guides).scores) == ["head"]
    assert kept(guides[:1]) == [set()]
