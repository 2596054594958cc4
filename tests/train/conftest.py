import pytest


@pytest.fixture(scope="session")
def tuned_run(sample_set, tmp_path_factory):
    """The folder of a fine-tuned run from the sample's cartoons. Copy it before changing it."""
    from tests.train.tiny import TUNED
    from tide_train import fit

    return fit(sample_set, out=tmp_path_factory.mktemp("runs") / "tuned", source="cartoon", recipe=TUNED).folder


@pytest.fixture(scope="session")
def frozen_run(sample_set, tmp_path_factory):
    """The same with a frozen backbone."""
    from tests.train.tiny import FROZEN
    from tide_train import fit

    return fit(sample_set, out=tmp_path_factory.mktemp("runs") / "frozen", source="cartoon", recipe=FROZEN).folder


@pytest.fixture(scope="session")
def default_run(sample_set, tmp_path_factory):
    """The same with the default recipe, which has no heads, on a small backbone."""
    from tests.train.tiny import DEFAULT
    from tide_train import fit

    return fit(sample_set, out=tmp_path_factory.mktemp("runs") / "default", source="cartoon", recipe=DEFAULT).folder
