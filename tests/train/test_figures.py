import runpy
from pathlib import Path


def test_the_accuracy_page_shows_the_committed_records():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy.py"))
    page = script["PAGE"].read_text("utf-8")
    emptied = "".join(line for line in page.splitlines(keepends=True) if not line.startswith("|"))
    assert script["filled"](page) == page, "Run `python benchmarks/accuracy.py`."
    assert script["filled"](emptied).count("\n|") > 40
