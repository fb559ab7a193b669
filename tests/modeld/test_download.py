"""`flowpilot models`, against a loopback server and a catalogue of tiny models."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from flowpilot.commands.models import models
from modeld import ModelError
from modeld.models import catalog, download
from modeld.models.model import PAIR, load_model


class Handler(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        self.server.asked.append(self.path.split("/")[1])
        behaviour, name = self.path.split("/")[1], self.path.rpartition("/")[2]
        body = self.server.files[name]
        self.send_response({"missing": 404, "moved": 302}.get(behaviour, 200))
        self.send_header("Location", f"/good/{name}")
        self.end_headers()
        self.wfile.write({"good": body, "wrong": body[::-1], "short": body[:99], "long": body * 2}.get(behaviour, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(model_path, monkeypatch):
    contents = {name: Path(model_path("G4c"), name).read_bytes() for name in PAIR}
    files = tuple(
        catalog.ReleaseFile("c0ffee", f"models/{name}", hashlib.sha256(content).hexdigest(), len(content))
        for name, content in contents.items()
    )
    releases = {"0.1": catalog.Release("0.1", files[:1]), "0.2": catalog.Release("0.2", files)}
    monkeypatch.setattr(catalog, "releases", lambda: {**releases, "2030-01": catalog.Release("2030-01", files[1:])})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {file.sha256: content for file, content in zip(files, contents.values(), strict=True)}
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        addresses = [f"{server.url}/{behaviour}/{{commit}}/{{sha256}}" for behaviour in ("missing", "wrong", "moved")]
        monkeypatch.setattr(download, "OFFICIAL_ADDRESSES", addresses)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def run(*arguments):
    return CliRunner().invoke(models, arguments, catch_exceptions=False).stdout


def test_pull_tries_each_address_and_makes_the_newest_tagged_release_the_default(server):
    assert "* starter" in run("list")
    assert server.asked == []
    assert "0.2 is now the default" in run("pull")
    assert server.asked == ["missing", "wrong", "moved", "good"] * 2
    assert (load_model().name, load_model().official) == ("0.2", True)
    assert [line.split()[:2] for line in run("list").splitlines() if "downloaded" in line] == [["*", "0.2"]]


def test_pull_by_name_keeps_the_default_and_fetches_only_what_is_damaged(server, model_path):
    run("pull", "0.2", "--mirror", f"{server.url}/good/")
    assert load_model().name == "starter"
    (catalog.models_dir() / "0.2" / PAIR[1]).write_bytes(Path(model_path("G4c", echo=False), PAIR[1]).read_bytes())
    with pytest.raises(ModelError, match="not the released ones"):
        load_model("0.2")
    run("pull", "0.2", "--mirror", f"{server.url}/good")
    assert server.asked == ["good"] * 3
    assert load_model("0.2").official


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [("wrong", "wrong sha256"), ("short", "wrong size"), ("long", "wrong size"), ("missing", "404")],
)
def test_a_bad_download_leaves_nothing(server, behaviour, words):
    with pytest.raises(ModelError, match=words):
        run("pull", "--mirror", f"{server.url}/{behaviour}")
    assert list(catalog.models_dir().iterdir()) == []


def test_offline_it_says_what_to_fetch_and_where_to_put_it(monkeypatch, free_port):
    monkeypatch.setattr(download, "OFFICIAL_ADDRESSES", [f"http://127.0.0.1:{free_port}/{{sha256}}"])
    with pytest.raises(ModelError, match="refused") as refusal:
        run("pull")
    for file in catalog.releases()["0.2"].files:
        assert f"{file.sha256} as {catalog.releases()['0.2'].location(file)}" in str(refusal.value)


def test_use_takes_only_a_model_that_loads_and_remembers_its_whole_path(model_path, monkeypatch):
    for name in ("0.2", "nothing", ""):
        with pytest.raises(ModelError):
            run("use", name)
    monkeypatch.chdir(Path(model_path("G6")).parent)
    run("use", "model.onnx")
    monkeypatch.chdir("/")
    assert load_model().interface.generation.name == "G6"
    run("use", "starter")
    assert load_model().name == "starter"


def test_a_mirror_may_be_a_local_folder(server, tmp_path):
    (stick := tmp_path / "usb stick #1").mkdir()
    for sha256, content in server.files.items():
        (stick / sha256).write_bytes(content)
    run("pull", "--mirror", str(stick))
    assert (load_model().name, server.asked) == ("0.2", [])
