import numpy as np
import pytest

from tests.annotate.transfer.scenes import CONCEPTS, point, scene, support
from tide_annotate.transfer.agreement import cross_check
from tide_annotate.transfer.interface import Support
from tide_schema.format.records import Mark


def renamed(one, **names):
    return Support(one.image, {names.get(name, name): mark for name, mark in one.marks.items()})


def kept(supports, concepts=CONCEPTS):
    return [set(marks) for marks in cross_check(concepts, supports).kept]


@pytest.mark.parametrize("mark", [Mark, point])
def test_marks_that_agree_are_all_kept(mark):
    supports = [support(seed, mark=mark) for seed in range(3)]
    agreement = cross_check(CONCEPTS, supports)
    assert agreement.kept == [one.marks for one in supports]
    assert list(agreement.scores) == CONCEPTS and all(0.6 < score <= 1 for score in agreement.scores.values())


def test_nested_concepts_do_not_contradict_each_other():
    concepts = ["head", "eye"]
    assert kept([support(seed, parts=concepts) for seed in range(3)], concepts) == [set(concepts)] * 3


def test_swapped_names_are_dropped():
    supports = [support(0), renamed(support(1), head="tail", tail="head"), support(2)]
    assert kept(supports) == [set(CONCEPTS), {"body"}, set(CONCEPTS)]


def test_a_mark_on_the_background_is_dropped():
    query, masks = scene(2)
    stray = Support(query, {"head": Mark(~np.any(list(masks.values()), axis=0))})
    assert kept([support(0), support(1), stray]) == [set(CONCEPTS), set(CONCEPTS), set()]


@pytest.mark.parametrize("count", [2, 3])
def test_a_concept_on_which_none_agree_is_lost(count):
    supports = [renamed(support(seed, [name]), **{name: "wing"}) for seed, name in enumerate(CONCEPTS[:count])]
    assert kept(supports, ["wing"]) == [set()] * count
    assert cross_check(["wing"], supports).scores["wing"] < 0.3


def test_a_concepts_only_mark_is_dropped_and_not_scored():
    supports = [support(0), support(1, ["head"])]
    assert kept(supports) == [{"head"}] * 2 and list(cross_check(CONCEPTS, supports).scores) == ["head"]
    assert kept(supports[:1]) == [set()]
