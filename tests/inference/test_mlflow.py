"""Bundles as MLflow models: loaded in Python, and behind `mlflow models serve`."""

import base64
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import pytest

from tests.tiny import COLOUR_QUESTION, picture

# In a process of its own, because loading an MLflow model puts its copy of the library on the path.
LOG_AND_PREDICT = """
import json, sys
import mlflow, pandas
from bridgelib.cli import main

answerer, classifier, own_code = sys.argv[1:]
assert main(["log", "--model", own_code]) == 1
for name, *options in ("answerer", answerer), ("classifier", classifier), ("own", own_code, "--trust-remote-code"):
    main(["log", "--name", name, "--model", *options])
names = "answerer", "classifier", "own"
answerer, classifier, own = (mlflow.pyfunc.load_model(f"models:/{name}/1") for name in names)
table = pandas.DataFrame({"image": [open("green.png", "rb").read(), "red.png"], "classes": [None, "blue, white"]})
found = {
    "own code": own.predict(["green.png"]),
    "questions": answerer.predict({"image": ["green.png", "red.png"], "question": ["Which colour?", "Is it?"]}),
    "prompt": answerer.predict(["red.png"], params={"prompt": "Which colour?"}),
    "classes": classifier.predict(table),
    "top": classifier.predict(["green.png"], params={"classes": ["green", "pink"], "top_k": 2}),
}
print(json.dumps({name: table.to_dict("list") for name, table in found.items()}))
"""


@pytest.fixture(scope="module")
def logged(world, bundles, answerer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    world.write_captioner(folder / "own-code", "jais3")
    for colour in ("green", "red"):
        picture(100, colour).save(folder / f"{colour}.png")
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}"}
    command = [sys.executable, "-c", LOG_AND_PREDICT, answerer, bundles / "classifier", folder / "own-code"]
    *uris, found = subprocess.check_output(command, cwd=folder, env=environment, text=True).splitlines()
    assert uris == ["models:/answerer/1", "models:/classifier/1", "models:/own/1"]
    return folder, environment, json.loads(found)


def test_a_loaded_model_takes_paths_and_bytes_and_heeds_questions_and_classes(logged):
    folder, _, found = logged
    assert "green" in found["own code"]["caption"][0]
    assert (found["questions"], found["prompt"]) == ({"caption": ["green", "yes"]}, {"caption": ["red"]})
    assert found["classes"]["label"] in (["green", "blue"], ["green", "white"])
    assert sorted(found["top"]["label"] + found["top"]["label_2"]) == ["green", "pink"]
    assert not list(folder.rglob("*.pkl"))


def post(port, body, kind="application/json"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        sent = json.dumps(body) if isinstance(body, dict) else body
        connection.request("POST", "/invocations", sent, {"Content-Type": kind})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.fixture
def port(logged):
    folder, environment, _ = logged
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"-m mlflow models serve -m models:/answerer/1 --env-manager local --host 127.0.0.1 --port {port}".split()
    environment |= {"PATH": f"{Path(sys.executable).parent}:{environment['PATH']}"}
    with subprocess.Popen([sys.executable, *command], cwd=folder, env=environment, start_new_session=True) as server:
        try:
            for _ in range(3000):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert server.poll() is None
                time.sleep(0.1)
            yield port
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_a_served_model_takes_base64_and_reads_no_path(logged, port):
    folder = logged[0]
    image, asked = base64.b64encode((folder / "red.png").read_bytes()).decode(), {"question": COLOUR_QUESTION}
    for body in (
        {"dataframe_records": [{"image": image} | asked]},
        {"dataframe_split": {"columns": ["image"], "data": [[image]]}, "params": asked},
        {"inputs": [{"image": image} | asked]},
        {"inputs": {"image": [image], "question": [COLOUR_QUESTION]}},
        {"inputs": [image], "params": asked},
    ):
        assert post(port, body) == (200, {"predictions": [{"caption": "red"}]})

    for path in (str(folder / "red.png"), str(folder), "red.png"):
        assert post(port, {"dataframe_records": [{"image": path} | asked]})[0] == 400
        # Only Parquet brings a string to the model as it was sent.
        table = pd.DataFrame([{"image": path} | asked]).to_parquet()
        for request in (({"inputs": [path], "params": asked},), (table, "application/vnd.apache.parquet")):
            status, answer = post(port, *request)
            assert (status, "reads no paths" in answer["message"]) == (400, True)
