"""Ask OpenAI, or any compatible server, for each class's concepts."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from pydantic import ValidationError

from tide_annotate.vocabulary.answers import PROMPT, Parts, tidy
from tide_annotate.vocabulary.files import concept_list
from tide_schema.errors import TideError, listed
from tide_schema.format import ConceptList, Stage, json_id
from tide_schema.runtime import cache_folder, log, progress, write_file

if TYPE_CHECKING:
    from openai import OpenAI

DEFAULT_MODEL = "gpt-5.6-terra"
SOURCE = "language-model"
ATTEMPTS = 3
CACHED_ANSWERS = 10_000

_CONCURRENCY = 8
_MOST_TOKENS = 4096
"""Leaves a reasoning model room to think."""
_ALTERNATIVES = "You can also write the concepts in a YAML file for --concepts, or mark parts and use --marks."


class _BadAnswer(Exception):
    """This class may be asked again."""


@dataclass(frozen=True)
class Answers:
    """The lists by class, and why any other class has none."""

    lists: dict[str, ConceptList]
    failures: dict[str, str]

    def require_all(self) -> dict[str, ConceptList]:
        """The lists, or an error that names each class without one."""
        if self.failures:
            reasons = [f"{label}: {reason}" for label, reason in self.failures.items()]
            raise TideError(
                f"The language model gave no concepts for these classes in {ATTEMPTS} tries:{listed(reasons, 100)}\n"
                f"The other {len(self.lists):,} answers are kept. Run the command again, try another "
                "--language-model, or fill in the file that `tide-annotate concepts` writes and give it to --concepts."
            )
        return self.lists


def ask(classes: Sequence[str], model: str | None, unconfigured: str) -> Answers:
    """Each class's concepts, from the cache or else the model. `unconfigured` is the error if there is no server."""
    model = model or DEFAULT_MODEL
    key, address = (os.environ.get(name, "").strip() for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"))
    cache = cache_folder("concepts")
    paths = {label: cache / f"{json_id([address.rstrip('/'), model, PROMPT, label])}.json" for label in classes}
    lists, failures = {}, {}
    for label, path in paths.items():
        with suppress(OSError, ValidationError):
            lists[label] = ConceptList.model_validate_json(path.read_bytes())
    if wanted := [label for label in classes if label not in lists]:
        if not (key or address):
            raise TideError(unconfigured)
        log.info(f"Asking {_public(model)} for the concepts of {len(wanted):,} classes.")

        def answer(label: str) -> ConceptList:
            entry = _ask_patiently(client, model, label)
            write_file(paths[label], entry.model_dump_json())
            return entry

        with _client(key, address) as client, progress("Asking for concepts", len(wanted)) as advance:
            pool = ThreadPoolExecutor(_CONCURRENCY)
            try:
                asked = {pool.submit(answer, label): label for label in wanted}
                for done in as_completed(asked):
                    try:
                        lists[asked[done]] = done.result()
                    except _BadAnswer as error:
                        failures[asked[done]] = str(error)
                    advance(1)
            finally:
                pool.shutdown(cancel_futures=True)
        for old in sorted(cache.glob("*.json"), key=lambda path: -path.stat().st_mtime)[CACHED_ANSWERS:]:
            old.unlink(missing_ok=True)
    return Answers({label: lists[label] for label in classes if label in lists}, dict(sorted(failures.items())))


def answered_by(entry: ConceptList, model: str | None) -> bool:
    """Whether a list in a set is what `ask` would give for this model."""
    return entry.source.name == SOURCE and entry.source.settings == _settings(model or DEFAULT_MODEL)


def _settings(model: str) -> dict:
    return {"requested_model": _public(model), "prompt": PROMPT}


def _public(model: str) -> str:
    """A model's name without the folders that a local server may put before it."""
    is_id = re.fullmatch(r"\w[\w.-]*(/[\w.:-]+|:[\w.-]+)?", model) and not model.endswith(".gguf")
    return model if is_id and not Path(model).exists() else PureWindowsPath(model).name


def _client(key: str, address: str) -> "OpenAI":
    import openai

    if address and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", address):
        raise TideError("OPENAI_BASE_URL is not an address. Write it as in http://localhost:8080/v1.")
    if not (key.isascii() and key.isprintable()):
        raise TideError("OPENAI_API_KEY holds characters that no key has. Copy the key again.")
    # The client wants a key even where the server does not.
    return openai.OpenAI(
        api_key=key or "no-key-given",
        base_url=address or "https://api.openai.com/v1",
        timeout=openai.Timeout(300, connect=5),
    )


def _ask_patiently(client: "OpenAI", model: str, label: str) -> ConceptList:
    for _ in range(ATTEMPTS - 1):
        with suppress(_BadAnswer):
            return _ask_once(client, model, label)
    return _ask_once(client, model, label)


def _ask_once(client: "OpenAI", model: str, label: str) -> ConceptList:
    import openai

    phrase = label.replace("_", " ")
    try:
        response = client.chat.completions.with_raw_response.parse(
            model=model,
            messages=[{"role": "user", "content": PROMPT.replace("{classname}", phrase)}],
            response_format=Parts,
            max_completion_tokens=_MOST_TOKENS,
        )
    except openai.APIError as error:
        if error.code in ("content_filter", "invalid_prompt"):
            raise _BadAnswer("refused") from None
        # Not chained, since the cause may quote the key.
        raise TideError(f"{_explain(error, client.api_key)}\n{_ALTERNATIVES}") from None
    try:
        # Read here and not by `response.parse`, which refuses the fenced JSON of a server that ignores the schema.
        body = response.http_response.json()
        choice = body["choices"][0]
        if choice.get("finish_reason") == "length":
            raise _BadAnswer("cut off")
        if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
            raise _BadAnswer("refused")
        text = choice["message"]["content"]
        names = tidy(Parts.model_validate_json(text[text.rindex("{") : text.rindex("}") + 1]).concepts, phrase)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _BadAnswer("not the JSON that was asked for") from None
    if not names:
        raise _BadAnswer("named no part")
    served = _public(str(body.get("model") or model))
    return concept_list(
        label, names, Stage(name=SOURCE, made_by="model-labelled", model=served, settings=_settings(model))
    )


def _explain(error: Exception, key: str) -> str:
    server = "The server at OPENAI_BASE_URL" if os.environ.get("OPENAI_BASE_URL") else "OpenAI"
    status = getattr(error, "status_code", None)
    if status is None:
        return f"{server} did not answer. Check the address and the connection."
    if status == 401:
        return f"{server} did not accept the key. Check OPENAI_API_KEY."
    said = " ".join(str(error).replace(key, "***").split())[:300]
    return f"{server} failed: {said}\nCheck --language-model and your quota, or try again; answers so far are kept."
