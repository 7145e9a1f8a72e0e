"""`tensormill boot` and `tensormill publish`, as a platform and a user call them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.archives import zip_bytes
from support.files import read_tree, write_tree
from support.s3 import s3, s3_server  # noqa: F401
from support.waiting import wait_until

CATS = {"cats/1.txt": b"tom", "cats/2.txt": b"felix"}
TRAIN = ["sh", "-c", 'echo x >> started; cat "$0"/* > "$1"/model', "{data}", "{out}"]


def boot(*words, data="data", to="bucket"):
    return ["boot", "--data_url", data, "--train_url", to, *words]


def times_started():
    return len(Path("started").read_text().split())


def start(*arguments):
    command = [sys.executable, "-c", "from tensormill.cli.main import main; main()", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    write_tree("data", {"cats.zip": zip_bytes(CATS)})


def test_no_secret_is_published(cli, monkeypatch):
    for name in ("PGPASSWORD", "MYSQL_PWD", "accessToken", "LICENCE"):
        monkeypatch.setenv(name, f"made-up-{len(name)}")
    cli(
        *boot(
            "--secret",
            "LICENCE",
            "--",
            "printenv",
            "PGPASSWORD",
            "MYSQL_PWD",
            "accessToken",
            "LICENCE",
        )
    )
    assert Path("bucket/result/output.log").read_text() == "***\n" * 4
    assert "made-up" not in cli.refuses(*boot("--secret", "PIN=made-up", "--", "true"))


def test_a_platforms_call_goes_from_a_bucket_to_a_bucket(cli, s3):  # noqa: F811
    bucket = s3.new_bucket()
    s3.put(bucket, "in/cats.zip", zip_bytes(CATS))
    script = 'env | grep -E "^(OBS|SLOG)_"; cat "$1"/* > "$2"/model; mkdir samples'
    Path("train.sh").write_text(f"{script}; echo $3 > samples/1")

    said = cli(
        *("boot", "--init_method=tcp://127.0.0.1:6666", "--data", "a-key", "--collect", "samples"),
        *("--env", "SLOG_PRINT_TO_STDOUT=1", "--", "sh", "train.sh", "{data}", "{out}"),
        *(f"--data_url=obs://{bucket}/in/", "--lr=2", "--train_url", f"obs://{bucket}/job/"),
    )

    objects = s3.objects(bucket, "job/")
    assert objects["job/result/out/model"] == b"tomfelix"
    assert objects["job/result/collected/samples/1"] == b"--lr=2\n"
    assert b"SLOG_PRINT_TO_STDOUT=1\n" in objects["job/result/output.log"]
    assert "Ignoring flags that are not boot's: --init_method --data\n" in said
    everything = said + b"".join(objects.values()).decode()
    assert s3.env["OBS_SECRET_ACCESS_KEY"] not in everything
    assert "a-key" not in everything
    assert "all 4 files match" in cli("verify", write_tree("copy", objects) / "job/result")
    [receipt] = read_tree("boot-work/published").values()
    phases = ["stage", "unpack", "check", "command", "collect", "digest", "publish"]
    assert list(json.loads(receipt)["seconds"]) == phases


def test_a_missing_bucket_shows_before_the_training(cli, s3):  # noqa: F811
    assert "no-such-bucket" in cli.refuses(*boot("--", *TRAIN, to="s3://no-such-bucket/job"))
    assert not Path("started").exists()


def test_a_failure_is_saved_apart_with_its_status_and_no_manifest(cli):
    with pytest.raises(SystemExit) as exit_:
        cli(*boot("--", "sh", "-c", 'echo half > "$0"/epoch1; echo oops; exit 7', "{out}"))

    assert exit_.value.code == 7
    [saved] = Path("bucket/unfinished").iterdir()
    assert read_tree(saved).keys() == {"out/epoch1", "output.log", "run.json"}
    assert os.listdir("bucket") == ["unfinished"]


def test_a_second_run_overwrites_nothing(cli):
    cli(*boot("--", *TRAIN))
    first = read_tree("bucket/result")

    assert "bucket/result holds another result" in cli(*boot("--", *TRAIN))

    assert times_started() == 2
    assert read_tree("bucket/result") == first
    cli("verify", "bucket/result-2")


def test_a_failed_upload_is_tried_again_without_training_again(cli):
    blocking = [*TRAIN[:2], f"{TRAIN[2]}; touch bucket", *TRAIN[3:]]
    assert "will upload it, and not train again" in cli.refuses(*boot("--", *blocking))
    Path("bucket").unlink()

    cli(*boot("--", *blocking))

    assert times_started() == 1
    cli("verify", "bucket/result")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (boot(), "there is no command"),
        (boot("--env", "A", "--", "true"), "NAME=VALUE"),
        (boot("--", "true", data="dta"), "Did you mean 'data'?"),
        (boot("--", "true", data="."), "its own input"),
        (boot("--", "true", to="https://example.invalid/a"), "--train_url: "),
        (boot("--", "ls", "{code}"), "boot: {code} has no value"),
    ],
)
def test_a_mistake_is_named(cli, words, message):
    assert message in cli.refuses(*words)


def test_signals_reach_the_command_and_a_clean_stop_is_not_completion():
    script = """
        trap 'echo warned' USR1
        trap 'echo saved > "$0"/last; exit 0' TERM
        echo ready; while :; do sleep 0.05; done
    """
    with start(*boot("--", "sh", "-c", script, "{out}")) as process:
        assert process.stdout.readline() == "ready\n"  # so its output is streamed
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "warned\n"
        process.terminate()

    assert process.returncode == 128 + signal.SIGTERM
    [saved] = Path("bucket/unfinished").iterdir()
    assert (saved / "out/last").read_text() == "saved\n"
    assert json.loads((saved / "run.json").read_text())["state"] == "interrupted"
    assert not list(Path().rglob("manifest.json"))


def test_no_worker_outlives_a_kill_and_the_next_boot_recovers(cli):
    def has_ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with start(*boot("--", "sh", "-c", "sleep 600 & echo $!; wait")) as process:
        worker = psutil.Process(int(process.stdout.readline()))
        assert "another boot is using" in cli.refuses(*boot("--", *TRAIN))
        process.kill()
    wait_until(has_ended, "the worker to end", 10)

    cli(*boot("--", *TRAIN))
    cli("verify", "bucket/result")


def test_publish_skips_what_is_there_and_replaces_only_if_asked(cli):
    for _ in range(2):
        cli(*boot("--", *TRAIN))
    cli("publish", "bucket/result", "mirror")

    assert "sent 0 files" in cli("publish", "bucket/result", "mirror")
    assert "other content" in cli.refuses("publish", "bucket/result-2", "mirror")
    cli("publish", "bucket/result-2", "mirror", "--replace")
    assert read_tree("mirror") == read_tree("bucket/result-2")
