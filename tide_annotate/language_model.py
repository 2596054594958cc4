"""Ask OpenAI, or any compatible server, one question for each class, and keep the good answers."""

import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from tide_schema.errors import TideError
from tide_schema.format import Stage, json_id
from tide_schema.runtime import cache_folder, keep_in_cache, log, progress, trim_cache

if TYPE_CHECKING:
    from openai import OpenAI

T = TypeVar("T")

DEFAULT_MODEL = "gpt-5.6-terra"
SOURCE = "language-model"
SET_UP = "set OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server"
ATTEMPTS = 3
CACHED_ANSWERS = 10_000

_CONCURRENCY = 8
_SECONDS = 600
_ALTERNATIVES = (
    "To do without it, name the parts in a YAML file for --concepts, and give --marks your own marks or drawings."
)


class BadAnswer(Exception):
    """What is wrong with an answer. The model is told, and asked again."""


@dataclass(frozen=True)
class Question(Generic[T]):
    """`read` turns an answer's text into its value, and `check` tests a new answer further. Both raise `BadAnswer`.

    `most_tokens` must leave a reasoning model room to think.
    """

    prompt: str
    read: Callable[[str], T]
    most_tokens: int
    schema: type[BaseModel] | None = None
    check: Callable[[T], None] = lambda value: None


@dataclass(frozen=True)
class Answers(Generic[T]):
    """By class: the values, the models that gave them, and why a class that was asked has none."""

    values: dict[str, T]
    models: dict[str, str]
    failures: dict[str, str]


class _Reply(BaseModel):
    model: str
    text: str


def is_set_up() -> bool:
    """Whether the environment names a key or a server."""
    return any(_server())


def answered_by(source: Stage, model: str | None) -> bool:
    """Whether what a set records as `source` came from this model, or from any language model if none is named."""
    return source.name == SOURCE and (not model or source.settings.get("requested_model") == _public_name(model))


def answer_source(made_by: str, served: str, model: str | None, prompt: str) -> Stage:
    """How a set records an answer. It holds neither the key nor the server's address."""
    settings: dict[str, Any] = {"requested_model": _public_name(model or DEFAULT_MODEL), "prompt": prompt}
    return Stage(name=SOURCE, made_by=made_by, model=served, settings=settings)


def ask(questions: Mapping[str, Question[T]], model: str | None, subject: str) -> Answers[T]:
    """Each class's answer, from the cache or else the model. With no model set up, only cached answers are given."""
    model, (key, address), cache = model or DEFAULT_MODEL, _server(), cache_folder("answers")
    paths = {label: cache / f"{json_id([address.rstrip('/'), model, q.prompt])}.json" for label, q in questions.items()}
    found, failures = {}, dict[str, str]()
    for label, path in paths.items():
        with suppress(OSError, ValidationError, BadAnswer):
            reply = _Reply.model_validate_json(path.read_bytes())
            found[label] = questions[label].read(reply.text), reply

    def answer(label: str) -> None:
        try:
            found[label] = _converse(client, model, questions[label])
            keep_in_cache(paths[label], found[label][1].model_dump_json())
        except BadAnswer as error:
            failures[label] = str(error)

    if is_set_up() and (wanted := [label for label in questions if label not in found]):
        log.info(
            f"Asking {_public_name(model)} for the {subject} of {len(wanted):,} classes. That takes {len(wanted):,} "
            f"requests, or up to {ATTEMPTS * len(wanted):,} if answers are faulty."
        )
        with _client(key, address) as client, progress(f"Asking for {subject}", len(wanted)) as advance:
            pool = ThreadPoolExecutor(_CONCURRENCY)
            try:
                for done in as_completed([pool.submit(answer, label) for label in wanted]):
                    done.result()
                    advance(1)
            finally:
                pool.shutdown(cancel_futures=True)
        trim_cache(cache, most_entries=CACHED_ANSWERS)
    values = {label: found[label][0] for label in questions if label in found}
    return Answers(values, {label: found[label][1].model for label in values}, dict(sorted(failures.items())))


def _server() -> tuple[str, str]:
    return os.environ.get("OPENAI_API_KEY", "").strip(), os.environ.get("OPENAI_BASE_URL", "").strip()


def _public_name(model: str) -> str:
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
        timeout=openai.Timeout(_SECONDS, connect=5),
    )


def _converse(client: "OpenAI", model: str, question: Question[T]) -> tuple[T, _Reply]:
    """Ask until an answer passes, showing the model its last answer and what was wrong with it."""
    correction: list[dict[str, str]] = []
    for _ in range(ATTEMPTS):
        text = "(no answer)"
        try:
            reply = _request(client, model, question, [{"role": "user", "content": question.prompt}, *correction])
            question.check(value := question.read(text := reply.text))
            return value, reply
        except BadAnswer as error:
            fault = error
            again = f"That answer cannot be used: {error}. Give the whole answer again, with that put right."
            correction = [{"role": "assistant", "content": text}, {"role": "user", "content": again}]
    raise fault


def _request(client: "OpenAI", model: str, question: Question[T], messages: Any) -> _Reply:
    import openai

    options: dict[str, Any] = {"response_format": question.schema} if question.schema else {}

    def send(cap: str) -> Any:
        parse: Any = client.chat.completions.with_raw_response.parse
        return parse(model=model, messages=messages, **options, **{cap: question.most_tokens})

    try:
        try:
            # Ollama ignores the newer name of the cap and Mistral refuses it, while OpenAI refuses the older one.
            response = send("max_tokens" if _server()[1] else "max_completion_tokens")
        except openai.BadRequestError as error:
            if "max_completion_tokens" not in str(error):
                raise
            response = send("max_completion_tokens")
    except openai.APIError as error:
        if error.code in ("content_filter", "invalid_prompt"):
            raise BadAnswer("refused") from None
        # Not chained, since the cause may quote the key.
        raise TideError(f"{_explain(error, client.api_key)}\n{_ALTERNATIVES}") from None
    try:
        # Read here and not by `response.parse`, which refuses the fenced JSON of a server that ignores the schema.
        body = response.http_response.json()
        choice = body["choices"][0]
        if choice.get("finish_reason") == "length":
            raise BadAnswer("cut off for its length")
        if choice.get("finish_reason") == "content_filter" or choice["message"].get("refusal"):
            raise BadAnswer("refused")
        return _Reply(model=_public_name(str(body.get("model") or model)), text=choice["message"]["content"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BadAnswer("not a chat completion with text") from None


def _explain(error: Exception, key: str) -> str:
    import openai

    server = "The server at OPENAI_BASE_URL" if _server()[1] else "OpenAI"
    if isinstance(error, openai.APITimeoutError) and "Connect" not in type(error.__cause__).__name__:
        return f"{server} took more than {_SECONDS} seconds over one answer. Try a faster --language-model."
    status = getattr(error, "status_code", None)
    if status is None:
        return f"{server} did not answer. Check the address and the connection."
    if status == 401:
        return f"{server} did not accept the key. Check OPENAI_API_KEY."
    said = " ".join(str(error).replace(key, "***").split())[:300]
    return f"{server} failed: {said}\nCheck --language-model and your quota, or try again; answers so far are kept."
