import pytest

from tide_schema import TideError
from tide_train import recipe
from tide_train.recipes import RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_a_printed_recipe_reads_back(name, tmp_path):
    (tmp_path / "r.yaml").write_text(str(recipe(name)))
    assert recipe(tmp_path / "r.yaml") == recipe(name)


def test_paper_has_the_papers_settings():
    paper = recipe("paper")
    schedule = paper.schedule
    assert (paper.backbone, schedule.learning_rate, schedule.warmup_steps, schedule.batch_size) == (
        "resnet18",
        1e-4,
        1000,
        32,
    )
    assert (paper.losses.margin, paper.masking.delta, paper.masking.rounds) == (1, 0.1, 10)
    assert recipe("erm-aug").views == paper.views and not recipe("erm-aug").uses_concepts


def test_steps_scale_the_warm_up():
    short = recipe("paper", steps=100)
    assert (short.schedule.steps, short.schedule.warmup_steps, short.selection.steps) == (100, 20, 20)


def test_a_file_changes_only_what_it_names_and_loses_the_built_in_name(tmp_path):
    (tmp_path / "r.yaml").write_text("\ufeffextends: paper\r\nschedule: {learning_rate: 3e-4}\r\n", encoding="utf-8")
    assert recipe(tmp_path / "r.yaml") == recipe("paper").edited(name="paper-edited", schedule={"learning_rate": 3e-4})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("losses: {contrst: 0}", "losses.contrst"),
        ("schedule: {batch_size: 0}", "schedule.batch_size"),
        ("extends: paper\nviews: []", "needs positives"),
        ("decision: null", "Nothing fits the class head"),
        ("extends: papr", "no recipe"),
        ("name: ../up", "name"),
        ("- a list", "settings by name"),
        ("a: [", "not YAML"),
    ],
)
def test_faulty_files_are_explained(text, message, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(TideError, match=message):
        recipe(tmp_path / "r.yaml")


def test_an_unknown_name_lists_the_known():
    with pytest.raises(TideError, match=r"nearest: 'paper'.*erm-aug"):
        recipe("papr")
