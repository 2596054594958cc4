import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

KEY = "sk-a-secret-for-tests"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a small pipeline."""
    from tests.annotate.generating.pipelines import small_pipeline

    small_pipeline().save_pretrained(folder := tmp_path_factory.mktemp("checkpoint"))
    return folder


@pytest.fixture
def chat(monkeypatch):
    """A chat server. `reply(phrase)` answers for concepts and `draw(phrase)` for drawings.

    Each gives a list of names, the answer's text, a dict for its choice, or a status.
    """
    state = SimpleNamespace(asked=[], bodies=[], reply=lambda phrase: ["ear", "tail"], key=KEY, served=None)
    state.drawn, state.draw, state.complaint = [], lambda phrase: "I cannot draw.", "No luck"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = body["messages"][0]["content"]
            phrase = re.search(r"(?:features of a|this object:) (.*?)(?: that|\. Its)", prompt)[1]
            drawing = prompt.startswith("Draw")
            (state.drawn if drawing else state.asked).append(phrase)
            state.bodies.append(body)
            reply, status = (state.draw if drawing else state.reply)(phrase), 200
            if isinstance(reply, list):
                reply = json.dumps({"concepts": reply})
            if isinstance(reply, str):
                reply = {"finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
            answer = {"model": state.served or body["model"], "choices": [reply]}
            if isinstance(reply, int):
                status, answer = (
                    reply,
                    {"error": {"message": f"{state.complaint} with {self.headers['Authorization']}"}},
                )
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 32

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{state.address}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield state
        server.shutdown()
