"""Real servers on loopback, with the real openai client and a real browser."""

import asyncio
import base64
import http.client
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
import uvicorn
from PIL import Image

from bridgelib import Captioner, Classifier
from bridgelib.captioning.turns import Question
from bridgelib.cli import main
from bridgelib.inference import classifier as classifier_module
from bridgelib.inference.serving.app import create_app
from bridgelib.inference.serving.batcher import Batcher
from bridgelib.inference.serving.limits import Limits
from tests.inference.browser import chromium
from tests.tiny import COLOURS, picture

LIMITS = Limits(queue=8, request_bytes=100_000, upload_seconds=1, question_tokens=100, answer_tokens=20)
CHAT = "/v1/chat/completions"


def png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def about(image, text=""):
    url = image if isinstance(image, str) else f"data:image/png;base64,{png(image)}"
    return [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]}
    ]


def call(port, path, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(
            "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It never happened.")


@pytest.fixture(scope="module")
def chat(bundles):
    """In this process, so that a test can watch its model."""
    captioner, listener = (
        Captioner.load(bundles / "captioner", precision="fp32"),
        socket.create_server(("127.0.0.1", 0)),
    )
    server = uvicorn.Server(uvicorn.Config(create_app(captioner, "colours", LIMITS), log_level="critical"))
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    port = listener.getsockname()[1]
    with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0) as client:
        yield SimpleNamespace(
            captioner=captioner,
            port=port,
            client=client,
            ask=lambda messages, **options: client.chat.completions.create(model="any", messages=messages, **options),
            under_way=lambda: call(port, "/health")[1]["under_way"],
        )
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def classifier_port(bundles):
    """The real command."""
    command = [sys.executable, "-m", "bridgelib", "serve", "--model", bundles / "classifier", "--port", "0"]
    with subprocess.Popen([*command, "--precision", "fp32"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, port = server.stdout.readline().split()[-1].rpartition(":")
            assert address == "http://127.0.0.1"
            yield int(port)
        finally:
            server.send_signal(signal.SIGINT)
    # A job in the background inherits a handler that ignores the signal, which uvicorn hands it on to.
    assert server.returncode == (0 if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else 130)


@contextmanager
def held(chat, monkeypatch):
    """The model waits until the block ends. Yields the questions of each batch."""
    go, batches, answer = threading.Event(), [], chat.captioner.answer_each

    def slowly(asked, **options):
        batches.append([question for _, question in asked])
        go.wait(60)
        return answer(asked, **options)

    monkeypatch.setattr(chat.captioner, "answer_each", slowly)
    try:
        yield batches
    finally:
        go.set()


def test_the_openai_client_gets_the_librarys_answer_whole_or_streamed(chat):
    image = picture(100, "blue")
    whole = chat.ask([{"role": "system", "content": "Be brief."}, *about(image)], temperature=0.7, max_tokens=4096)
    (caption,) = chat.captioner.caption(image, max_tokens=LIMITS.answer_tokens)
    assert "blue" in caption
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (caption, "stop")
    assert whole.usage.prompt_tokens == len(chat.captioner.model.prefix(*chat.captioner.encoder.encode([image])))
    assert whole.usage.completion_tokens == len(caption.split()) + 1

    *chunks, last = chat.ask(about(image), stream=True, stream_options={"include_usage": True}, max_tokens=4096)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == caption
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 4 + ["stop"]
    assert last.usage == whole.usage
    assert [model.id for model in chat.client.models.list()] == [chat.client.models.retrieve("colours").id]


def test_the_manuals_example_runs(chat, tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/serving.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    picture(100, "blue").save("a.jpg")
    exec(example.replace("8000", str(chat.port)), {})
    assert capsys.readouterr().out == chat.captioner.ask("a.jpg", "What is it?") + "\n"


def test_an_answer_ends_at_the_limit_or_at_a_stop(chat):
    cut = chat.ask(about(picture(100, "blue")), max_completion_tokens=1)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 1)
    (caption,) = chat.captioner.caption(picture(100, "blue"))
    stopped = chat.ask(about(picture(100, "blue")), stop=" blue")
    assert stopped.choices[0].message.content == caption.partition(" blue")[0]


def test_earlier_turns_are_the_history(chat, monkeypatch):
    with held(chat, monkeypatch) as batches:
        pass
    chat.ask([*about(picture(0), "What?"), {"role": "assistant", "content": "it"}, {"role": "user", "content": "Why?"}])
    assert batches == [[Question("Why?", (("What?", "it"),))]]


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([{"role": "user", "content": "Hello"}], {}, "holds 0 images"),
        (about(picture(0)) + about(picture(1)), {}, "holds 2 images"),
        (about("data:image/png;base64," + png(picture(0))[:100]), {}, "cannot be read"),
        ([*about(picture(0)), {"role": "assistant", "content": "a"}], {}, "must end with a user"),
        (about(picture(0), "why " * 200), {}, "may take 100 tokens"),
        (about(picture(0)), {"n": 2}, "n: Input should be 1"),
        (about(picture(0)), {"max_tokens": 0}, "max_tokens"),
    ],
)
def test_a_mistake_gets_an_error_in_openais_shape(chat, messages, options, message):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat.ask(messages, **options)
    assert message in refusal.value.body["message"]
    assert refusal.value.type == "invalid_request_error"


def test_no_path_is_read_and_no_url_is_fetched(chat, classifier_port, tmp_path):
    picture(0).save(path := tmp_path / "a.png")
    with socket.create_server(("127.0.0.1", 0)) as own:
        for name in (str(path), path.as_uri(), f"http://127.0.0.1:{own.getsockname()[1]}/a.png"):
            assert call(chat.port, CHAT, {"messages": about(name)})[0] == 400
            status, answer = call(classifier_port, "/v1/classify", {"image": name})
            assert (status, "opens no path" in answer["error"]["message"]) == (400, True)
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()


def test_a_large_broken_or_stalled_request_is_refused(chat):
    large = b" " * (LIMITS.request_bytes + 1)
    assert [call(chat.port, CHAT, body)[0] for body in (large, iter([large]), b"{", b"\xff")] == [413, 413, 400, 400]
    assert CHAT in call(chat.port, "/v1/classify", {})[1]["error"]["message"]
    for length, status in ((10**12, b"413"), (10, b"408")):
        with socket.create_connection(("127.0.0.1", chat.port), 60) as client:
            client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n".encode())
            assert client.recv(99).split()[1] == status
    assert chat.under_way() == 0


def test_waiting_requests_share_a_batch_and_a_full_queue_refuses(chat, monkeypatch):
    colours, submit, queued = list(COLOURS) * 2, Batcher.submit, []
    monkeypatch.setattr(Batcher, "submit", lambda *given: queued.append(1) or submit(*given))
    with ThreadPoolExecutor(len(colours)) as clients, held(chat, monkeypatch) as batches:
        answers = clients.map(lambda colour: chat.ask(about(picture(100, colour))), colours)
        until(lambda: len(queued) == LIMITS.queue)
        with pytest.raises(openai.RateLimitError):
            chat.ask(about(picture(0)))
    assert all(colour in own.choices[0].message.content for colour, own in zip(colours, answers, strict=True))
    assert len(batches) <= 2


def test_a_client_that_hangs_up_gives_up_its_turn(chat, monkeypatch):
    with ThreadPoolExecutor(1) as clients, held(chat, monkeypatch) as batches:
        clients.submit(chat.ask, about(picture(0), "first"))
        until(lambda: batches)
        with closing(http.client.HTTPConnection("127.0.0.1", chat.port)) as impatient:
            impatient.request("POST", CHAT, json.dumps({"messages": about(picture(0), "gone")}))
            until(lambda: chat.under_way() == 2)
        until(lambda: chat.under_way() == 1)
    chat.ask(about(picture(0), "last"))
    assert batches == [[Question("first")], [Question("last")]]


def test_a_failure_spares_its_batch_mates_and_other_settings_wait():
    async def answers():
        batcher = Batcher(lambda numbers, top: [top // number for number in numbers])
        futures = [batcher.submit(number, top) for number, top in ((1, 12), (2, 12), (2, 100), (0, 12), (4, 12))]
        running = asyncio.create_task(batcher.run())
        found = await asyncio.gather(*futures, return_exceptions=True)
        running.cancel()
        return found

    *first, failed, last = asyncio.run(answers())
    assert (first, type(failed), last) == ([12, 6, 50], ZeroDivisionError, 3)


def test_a_classifier_answers_as_its_command_does(bundles, classifier_port, tmp_path, capsys):
    (image := picture(100, "green")).save(tmp_path / "a.png")
    command = ["classify", "--model", str(bundles / "classifier"), "--precision", "fp32", "--json", f"{tmp_path}/a.png"]
    for options, fields in (([], {}), (["--classes", "pink,red"], {"classes": ["pink", "red"]})):
        main(command + options)
        status, answer = call(classifier_port, "/v1/classify", {"image": png(image)} | fields)
        assert status == 200
        assert answer | {"image": command[-1]} == pytest.approx(json.loads(capsys.readouterr().out), abs=1e-4)


def test_a_classifier_states_and_keeps_its_limits(bundles, classifier_port, capsys):
    limits, image = call(classifier_port, "/health")[1]["limits"], png(picture(0))
    for body, message in (
        ({"image": image, "classes": list(map(str, range(limits["classes"] + 1)))}, "new names"),
        ({"image": image, "classes": []}, "list of names"),
        ({"image": image, "clases": ["a"]}, "clases"),
        ({"image": png(Image.new("1", (10_000, limits["image_pixels"] // 10_000 + 1)))}, "too large"),
    ):
        status, answer = call(classifier_port, "/v1/classify", body)
        assert (status, message in answer["error"]["message"]) == (400, True)
    assert main(["serve", "--model", str(bundles / "classifier"), "--port", str(classifier_port)]) == 1
    assert "Choose another --port" in capsys.readouterr().err


def test_new_class_names_are_not_remembered_without_end(bundles, monkeypatch):
    monkeypatch.setattr(classifier_module, "_REMEMBERED_NAMES", 2)
    classifier, image = Classifier.load(bundles / "classifier", precision="fp32"), picture(0)
    first, *_, again = (classifier.classify(image, list(names), top_k=3)[0].top for names in ("abc", "dce", "abc"))
    assert dict(again) == pytest.approx(dict(first), abs=1e-4)
    assert list(classifier._new_vectors) == ["b", "c"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_answers_a_dropped_image_on_a_phone_and_a_desktop(chat, classifier_port, tmp_path):
    picture(100, "blue", (900, 600)).resize((90, 60)).resize((900, 600), 0).save(tmp_path / "a.png")
    (tmp_path / "broken.png").write_text("not an image")
    typed = "<b>" + "i" * 60
    with chromium(tmp_path / "profile") as page:
        for port, width in ((chat.port, 360), (classifier_port, 1280)):
            page.open(f"http://127.0.0.1:{port}/", width)
            page.drop(tmp_path / "a.png")
            assert "blue" in page.until("document.querySelector('.answer')?.textContent").splitlines()[0]
            page.run(f"document.getElementById('text').value = '{typed}'; document.getElementById('send').click()")
            assert page.until("document.querySelector('.question')?.textContent") == typed
            assert page.run("document.documentElement.scrollWidth") <= width
            assert page.run("document.querySelectorAll('b').length") == 0
            page.drop(tmp_path / "broken.png")
            assert "The image" in page.until("document.querySelector('.error')?.textContent")
    urls = [own["params"]["request"]["url"] for own in page.events if own["method"] == "Network.requestWillBeSent"]
    assert {url.partition(":")[0] if url.startswith("data:") else url[:16] for url in urls} == {
        "data",
        "http://127.0.0.1",
    }
