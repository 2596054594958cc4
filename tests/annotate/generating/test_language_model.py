"""Concepts from a chat server, and the `concepts` command."""

import logging
import socket
import threading
import traceback

import pytest
from typer.testing import CliRunner

from tide_annotate import concepts, language_model
from tide_annotate.cli import app
from tide_annotate.vocabulary.asking import ask_concepts, tidy
from tide_annotate.vocabulary.files import read_concepts
from tide_schema import TideError
from tide_schema.format.metadata import Stage
from tide_schema.images.benchmarks import BENCHMARKS

BAD = {
    "refused": {"finish_reason": "stop", "message": {"content": None, "refusal": "No."}},
    "cut off": {"finish_reason": "length", "message": {"content": '{"concepts": ["ea'}},
    "not the JSON": "Dogs have ears.",
    "not the JSON that": '{"concepts": "ears"}',
    "named no part": ["", "?"],
}


def folder(root, classes):
    for label in classes:
        (root / "data" / label).mkdir(parents=True)
        (root / "data" / label / "1.jpg").touch()
    return root / "data"


def read(path, classes):
    problems = []
    lists = read_concepts(path, classes, Stage(name="file"), problems)
    assert not problems
    return lists


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (["1. Floppy  Ears.", "- the tail", "**Snout**", "wet_nose"], ["floppy ears", "tail", "snout", "wet nose"]),
        (["ears", "Ear", "EARS", "dog", "dog's paws", "Dogs"], ["ears", "paws"]),
        (["tail (often wagging, long)", "fur: soft", "eyes, and teeth"], ["tail", "fur", "eyes", "teeth"]),
        (["it has a very long and wet nose", "<b>x</b>", "", "3d glasses", "x" * 41], ["3d glasses"]),
        (list("bcdefghi"), list("bcdef")),
    ],
)
def test_names_are_tidied(said, kept):
    assert tidy(said, "dog") == kept


def test_classes_are_asked_together_and_once(chat):
    together = threading.Barrier(3, timeout=20)
    chat.reply = lambda phrase: [f"{phrase} top", "Base"] if together.wait() >= 0 else []
    first = ask_concepts(["desk_lamp", "fan", "mug"], None)[0]
    assert first["desk_lamp"].concepts == ["desk lamp top", "base"]
    assert (first["fan"].source.model, first["fan"].source.made_by) == ("gpt-5.6-terra", "model-labelled")
    body = chat.bodies[0]
    assert body["response_format"]["json_schema"]["strict"] and "temperature" not in body
    assert body["messages"][0]["content"].startswith("List the most visually distinctive and static features of a ")
    assert ask_concepts(["desk_lamp", "fan", "mug"], None)[0] == first and len(chat.asked) == 3

    chat.reply = lambda phrase: '```json\n{"concepts": ["blades"]}\n```'
    assert ask_concepts(["fan"], "another")[0]["fan"].concepts == ["blades"]


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_answer_is_asked_again_then_reported(chat, reason):
    chat.reply = lambda phrase: BAD[reason] if phrase == "dog" or chat.asked.count(phrase) < 2 else ["ear"]
    lists, failures = ask_concepts(["cat", "dog"], None)
    assert sorted(chat.asked) == ["cat"] * 2 + ["dog"] * 3 and list(lists) == ["cat"]
    assert (
        list(failures) == ["dog"] and reason in failures["dog"] and reason in chat.bodies[-1]["messages"][-1]["content"]
    )


@pytest.mark.parametrize(("status", "cure"), [(401, "OPENAI_API_KEY"), (404, "--language-model"), (429, "quota")])
def test_a_failing_server_stops_the_asking_and_leaks_no_key(chat, status, cure, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    chat.reply = lambda phrase: status
    with pytest.raises(TideError, match=f"(?s){cure}.*--concepts") as raised:
        ask_concepts([f"class {n}" for n in range(200)], None)
    assert len(set(chat.asked)) < 100
    assert chat.key not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_server_that_is_not_there(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        with pytest.raises(TideError, match="did not answer"):
            ask_concepts(["dog"], None)
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:8080")
    with pytest.raises(TideError, match="not an address"):
        ask_concepts(["dog"], None)


def test_a_local_server_needs_no_key_and_its_paths_stay_out(chat, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    chat.served = "/home/someone/models/small.gguf"
    source = ask_concepts(["dog"], "/home/someone/models/small")[0]["dog"].source
    assert source.model == "small.gguf" and "someone" not in source.model_dump_json()


def test_the_cache_is_bounded(chat, monkeypatch, tmp_path):
    monkeypatch.setattr(language_model, "CACHED_ANSWERS", 2)
    assert len(ask_concepts(["cat", "dog", "cow"], None)[0]) == 3
    assert len(list((tmp_path / "cache" / "answers").iterdir())) == 2


def test_the_file_keeps_the_other_answers_and_a_users_edits(chat, tmp_path):
    classes = ["007", "café", "fox", "no"]
    data, path = folder(tmp_path, classes), tmp_path / "concepts.yaml"
    chat.reply = lambda phrase: BAD["refused"] if phrase == "fox" else ["on", "1"]
    with pytest.raises(TideError, match="fox: refused"):
        concepts(data, out=path)
    assert [entry.concepts for entry in read(path, classes).values()] == [["on", "1"]] * 2 + [[], ["on", "1"]]

    chat.reply, chat.asked = lambda phrase: ["snout"], []
    assert CliRunner().invoke(app, ["concepts", str(data), "--out", str(path)]).exit_code == 0
    assert read(path, classes)["fox"].concepts == ["snout"] and chat.asked == ["fox"]

    path.write_text(edited := path.read_text("utf-8").replace("snout", "nose"), "utf-8")
    with pytest.raises(TideError, match="your edits"):
        concepts(data, out=path)
    assert path.read_text("utf-8") == edited


@pytest.mark.parametrize(("name", "count"), [("pacs", 7), ("vlcs", 5), ("officehome", 65), ("domainnet", 40)])
def test_the_benchmarks_need_no_key_and_no_images(name, count, tmp_path):
    written = concepts(name, out=tmp_path / "concepts.yaml")
    lists = read(written.path, BENCHMARKS[name].classes)
    assert len(lists) == count and all(2 <= len(entry.concepts) <= 5 for entry in lists.values())
    assert [(e.phrase, e.concepts) for e in lists.values()] == [(e.phrase, e.concepts) for e in written.lists]
    assert {(e.source.made_by, bool(e.source.revision)) for e in written.lists} == {("model-labelled", True)}
    assert name != "officehome" or lists["mouse"].phrase == "computer mouse"


def test_a_named_model_is_asked_even_for_a_benchmark(chat, tmp_path):
    assert concepts("vlcs", out=tmp_path / "c.yaml", language_model="mine").lists[0].source.model == "mine"


def test_a_compatible_server_gets_the_cap_that_it_reads(chat):
    ask_concepts(["dog"], None)
    assert "max_tokens" in chat.bodies[0] and "max_completion_tokens" not in chat.bodies[0]
    chat.complaint = "Use 'max_completion_tokens' instead"
    chat.reply = lambda phrase: 400 if "max_tokens" in chat.bodies[-1] else ["ear"]
    assert ask_concepts(["cat"], None)[0]["cat"].concepts == ["ear"] and chat.bodies[-1]["max_completion_tokens"]


def test_a_slow_server_is_not_called_a_wrong_address(chat, monkeypatch):
    monkeypatch.setattr(language_model, "_SECONDS", 0.05)
    chat.reply = lambda phrase: released.wait(20) and ["ear"]
    released = threading.Event()
    with pytest.raises(TideError, match="took more than"):
        ask_concepts(["dog"], None)
    released.set()
