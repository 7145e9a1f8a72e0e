"""A task, a head and a runner are each declared once. These three exist only in this file."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from support.files import jpegs, write_tree
from support.scoring import RAW, export, last_score, refusal, score
from tensormill.config.load import check_config
from tensormill.config.model import editor_schema
from tensormill.core.errors import UserError
from tensormill.exports.result import Export
from tensormill.fields import AnyLocation
from tensormill.reports.checks import ReportedChecks
from tensormill.reports.page import save_report
from tensormill.scoring.heads.base import Expected, Guess, Head
from tensormill.scoring.metrics import Metric
from tensormill.scoring.outputs import OutputsRecord, Spec
from tensormill.scoring.runners import RUNNERS
from tensormill.scoring.runners.predict import LoadedModel, ModelRunner
from tensormill.scoring.tasks import TASKS
from tensormill.scoring.tasks.base import Task, UnitResult
from tensormill.sources.staged import data_root


class Level(Head):
    name = "level"

    class Options(Head.Options):
        offset: float = 0
        """Added to the model's answer."""

    def layouts(self, files, frame):
        yield Guess((Spec("float32", (1,)),))

    def expects(self, frame):
        return "one number"

    def decode(self, outputs, frame):
        self.record(offset=self.options.offset)
        [values] = outputs.values()
        return values.item() + self.options.offset


class Brightness(Task):
    name = "brightness"
    metrics = (
        Metric(
            name="miss", title="mean miss", lower_is_better=True, high=255, spec=".1f", unit="lx"
        ),
    )
    heads = (Level,)

    class Options(Task.Options):
        tolerance: float = 0
        """How far an answer may be off for nothing."""

    def load_truth(self):
        self.record(tolerance=self.options.tolerance)
        return Expected()

    def add(self, index, decoded):
        [(answer, _)] = decoded
        truth = self.export.tensors(self.export.samples[index])["input"].mean()
        miss = max(abs(answer - truth) - self.options.tolerance, 0)
        self.results[index] = UnitResult(index, self.sources[index], f"{truth}", f"{answer}", -miss)

    def measures(self, units):
        return {"miss": -float(np.mean([self.results[unit].quality for unit in units]))}

    def chance_test(self, measures):
        return None


class Meter(ModelRunner):
    """Its model is a file with one number, by which it errs."""

    name = "meter"
    env = "images"
    suffix = ".meter"

    class Options(ModelRunner.Options):
        meter: AnyLocation
        """The file."""
        gain: float = 1
        """Multiplies the error."""

    def load(self, inputs):
        [file] = data_root(inputs.staged["meter"]).iterdir()
        error = float(file.read_text()) * self.options.gain
        record = OutputsRecord(origin=file.name, sha256="", names=["level"])
        return LoadedModel(record, lambda batch: [batch["input"].mean(axis=(1, 2, 3)) + error])


@pytest.fixture
def _registered(monkeypatch):
    monkeypatch.setitem(TASKS, Brightness.name, Brightness)
    monkeypatch.setitem(RUNNERS, Meter.name, Meter)


def config(**keys):
    return {"images": {"val": {"source": "d"}}, "scores": {"s": {"images": "val/tresnet", **keys}}}


def problem(**keys):
    with pytest.raises(UserError) as error:
        check_config(config(**keys), "config")
    return " ".join([error.value.message, *error.value.items])


def help_of(cli, capfd, *flags):
    with pytest.raises(SystemExit):
        cli("score", "--help", *flags)
    return " ".join(capfd.readouterr().out.split())


@pytest.mark.usefixtures("_registered")
def test_new_parts_reach_the_config_and_its_schema():
    keys = {"task": "brightness", "meter": "a.meter", "tolerance": 1, "offset": 2, "gain": 3}
    entry = check_config(config(**keys), "config").scores["s"]
    assert (entry.tolerance, entry.offset, entry.gain) == (1, 2, 3)
    assert [key for key, _ in entry.locations()] == ["meter"]
    assert "tolerance: expected a number" in problem(**keys | {"tolerance": "some"})
    assert "tolerance is for `task: brightness`" in problem(outputs="npu", tolerance=1)
    assert "gain is for `meter`, not `outputs`" in problem(outputs="npu", gain=1)
    assert "as miss goes from 0 to 255 lx" in problem(**keys, require={"miss": 255})

    jsonschema.validate(config(**keys), editor_schema())
    for wrong in (keys | {"luma": True}, {"outputs": "npu", "offset": 1}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(config(**wrong), editor_schema())


@pytest.mark.usefixtures("_registered")
def test_new_parts_reach_the_command_require_and_the_reports(cli, capfd):
    export(cli, write_tree("data", jpegs("a.jpg", "b.jpg")), RAW)
    write_tree(".", {"good.meter": b"1", "poor.meter": b"4"})
    said = help_of(cli, capfd, "--task", "brightness")
    for text in ("--tolerance X How far an answer", "--offset X Added to", "--gain X Multiplies"):
        assert text in said

    keys = {"task": "brightness", "tolerance": 1, "offset": 2, "gain": 2}
    found = score(cli, "poor.meter", **keys, require={"miss": 9.5})
    assert found["miss"] == pytest.approx(4 * 2 + 2 - 1)
    assert found["settings"] == {"head": "level", "offset": 2, "tolerance": 1}
    message = refusal(
        cli, "poor.meter", **keys, against="good.meter", require={"miss": 8, "drop": 5}
    )
    assert "mean miss is 9.0 lx, and must be at most 8" in message
    assert "mean miss is 6.0 lx above that of reference, and may rise by 5.0 lx" in message
    assert last_score()["against"]["difference"] == pytest.approx(6)

    Path("scores").mkdir()
    Path("score").rename("scores/poor")
    save_report(Export(Path("out").absolute()), ReportedChecks(Path(), ["poor"]))
    for page in (Path("scores/poor/report.html"), Path("out/report.html")):
        for text in ("<th>mean miss</th>", "<td>9.0 lx</td>", "differs by +6.0 lx", "Failed"):
            assert text in page.read_text()


def test_help_and_messages_show_only_the_keys_at_hand(cli, capfd):
    said = help_of(cli, capfd)
    assert ("--subset" in said, "--luma" in said, "--nms-iou" in said) == (True, False, False)
    said = help_of(cli, capfd, "--task=detection", "--head", "detr")
    assert ("--nms-iou" in said, "--anchors" in said, "--subset" in said) == (True, False, False)
    said = problem(outputs="npu", task="restoration", truth="t", zzz=1)
    assert ("luma" in said, "dtype" in said, "subset" in said) == (True, True, False)
    assert "Did you mean 'inside'?" in problem(outputs={"url": "npu", "insde": "a"})
    assert "Did you mean 'onnx'?" in problem(onxx="m.onnx")


def modules_after_planning(document):
    program = (
        "import sys, json, tensormill.plan.workflow\n"
        "from tensormill.config.load import check_config\n"
        f"check_config({document}, 'config')\n"
        "print(json.dumps(list(sys.modules)))"
    )
    return set(json.loads(subprocess.check_output([sys.executable, "-c", program])))


def test_planning_loads_no_numpy_and_loads_the_tasks_only_for_a_score():
    with_score = modules_after_planning(config(onnx="m.onnx"))
    assert "tensormill.scoring.tasks.detection" in with_score
    assert with_score.isdisjoint({"numpy", "PIL", "onnxruntime"})
    assert "tensormill.scoring.heads" not in modules_after_planning({})
