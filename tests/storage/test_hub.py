import importlib
import random

import pytest
from huggingface_hub import constants

from support.files import read_tree
from support.hub import TOKEN, Hub, hub_environment
from support.web import Answer, serving
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import Location
from tensormill.sources.remote.errors import UnreachableError
from tensormill.sources.remote.fetch import look
from tensormill.sources.remote.settings import Storage

TOP = "hf://datasets/lab/cats"
LARGE = random.Random(0).randbytes(450_000)
VAL = {"猫 #1?.txt": b"cat", "deep/large@2": LARGE, "empty": b""}
FILES = {"README.md": b"read me"} | {f"val/{name}": data for name, data in VAL.items()}


@pytest.fixture
def hub():
    repository = Hub("datasets/lab/cats", FILES)
    with serving(repository) as server, serving(repository.store) as server.store:
        repository.store_url, server.commit = server.store.url, repository.commit
        with pytest.MonkeyPatch.context() as patch:
            for name, value in hub_environment(server.url).items():
                patch.setenv(name, value)
            importlib.reload(constants)  # which reads them
            yield server
    importlib.reload(constants)


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("", FILES),
        ("/val", VAL),
        ("@main/val/", VAL),
        ("/val/猫 #1?.txt", {"猫 #1?.txt": b"cat"}),
        ("/val/deep/large@2", {"large@2": LARGE}),
        ("@refs/pr/7/val", {"new": b"new"}),
    ],
)
def test_a_repository_a_folder_or_a_file(hub, staged, capsys, path, files):
    hub.commit({"val/new": b"new"}, "refs/pr/7")
    assert read_tree(staged(TOP + path)) == files
    assert "only sizes" not in capsys.readouterr().err


def test_a_model_needs_no_prefix(hub, staged):
    hub.answer = Hub("lab/net", {"config.json": b"{}"})
    for url in ("hf://lab/net", "hf://models/lab/net/config.json"):
        assert read_tree(staged(url)) == {"config.json": b"{}"}


def test_a_large_file_asks_the_hub_once_and_the_token_stays_there(hub, staged, capsys):
    staged(f"{TOP}/val/deep")
    assert len([one for one in hub.requests if "/resolve/" in one.path]) == 1
    assert len(hub.store.requests) == 6
    assert not any("Authorization" in one.headers for one in hub.store.requests)
    assert TOKEN not in capsys.readouterr().err + repr(read_tree("staged"))


def test_only_a_commit_that_touches_the_files_is_a_change(hub, staged, capsys):
    def version():
        return look(Location.of(f"{TOP}/val"), SourceLimits(), Storage())

    staged(f"{TOP}/val")
    first = version()
    hub.commit(FILES | {"README.md": b"edited"})
    assert version() == first
    hub.commit(FILES | {"val/empty": b"no more"})
    assert version() != first
    assert read_tree(staged(f"{TOP}/val")) == VAL | {"empty": b"no more"}
    assert "fetched 1 file," in capsys.readouterr().err


def test_a_commit_during_the_transfer_changes_nothing(hub, staged):
    def committing(request, answer=hub.answer):
        if "/resolve/" in request.path:
            hub.commit(dict.fromkeys(FILES, b"newer"))
        return answer(request)

    hub.answer = committing
    assert read_tree(staged(TOP)) == FILES


@pytest.mark.parametrize(("path", "name"), [("README.md", "Git hash"), ("val/deep", "SHA-256")])
def test_every_file_is_checked_against_its_listing(hub, staged, path, name):
    def reversing(request, answer):
        sent = answer(request)
        sent.body = sent.body if "/api/" in request.path else sent.body[::-1]
        return sent

    for server in (hub, hub.store):
        server.answer = lambda request, answer=server.answer: reversing(request, answer)
    with pytest.raises(UserError, match=f"{TOP}/{path}.* was damaged on the way: its {name} is"):
        staged(f"{TOP}/{path}")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hf://lab/cats", "for a dataset starts with hf://datasets/.* HF_TOKEN"),
        (f"{TOP}@v2", "has no such revision"),
        (f"{TOP}/val/depe/large@2", "does not exist. Did you mean 'deep'"),
        (f"{TOP}/README.md/x", "does not exist. Check the address"),
        (f"{TOP}/tree/main/val", "Leave out tree/main"),
        ("hf://gpt2", "expected hf://OWNER/MODEL"),
        ("hf://datasets/cats", "expected hf://OWNER/MODEL"),
        ("hf://me:hush@lab/net", "^expected hf://OWNER/MODEL"),
    ],
)
def test_each_mistake_has_its_message(hub, staged, url, message):
    with pytest.raises(UserError, match=message):
        staged(url)


def test_limits_and_a_server_that_fails(hub, staged):
    with pytest.raises(UserError, match=r"raise limits\.entries"):
        staged(TOP, limits=SourceLimits(entries=2))
    hub.answer = lambda request: Answer(200, b"<html>Sign in</html>")
    with pytest.raises(UserError, match="does not answer as Hugging Face does"):
        staged(TOP)
    hub.answer = lambda request: Answer(429)
    with pytest.raises(UnreachableError, match="is limiting requests"):
        staged(TOP)
    hub.answer = lambda request: None
    with pytest.raises(UnreachableError, match="cannot be reached"):
        staged(TOP)
