"""What a parity check leaves behind when it cannot finish."""

import json
from pathlib import Path

import pytest

from support.files import jpegs, write_tree
from tensormill.core.errors import UserError
from tensormill.parity import check
from tensormill.parity.requests import ParityRequest
from tensormill.recipes.apply import apply
from tensormill.recipes.presets import PRESETS
from tensormill.reports.checks import ReportedChecks
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage

EXPORT, PARITY = Path("results/images/val/tresnet"), Path("results/parity/val/tresnet")


@pytest.fixture
def passed(cli, monkeypatch):
    """The request of a check that has passed. Our own steps stand in for timm's."""

    def reference(spec, recipe):
        return lambda file: apply(PRESETS["tresnet"].recipe, file, 10**6).tensor

    monkeypatch.setattr(check, "reference", reference)
    monkeypatch.setattr(check, "versions", dict)
    cli("bin", write_tree("data", jpegs("a.jpg", "b.jpg")), EXPORT, "-j1")
    stage(Path("data"), Path("staged"), SourceLimits())
    request = ParityRequest(
        spec={"steps": []},
        seed=0,
        samples=None,
        export=EXPORT,
        source=Path("staged"),
        resolved_recipe=None,
        out=PARITY,
        checks=ReportedChecks(Path("results"), []),
    )
    check.check_parity(request)
    assert json.loads((PARITY / "parity.json").read_text())["passed"]
    assert "Passed" in (EXPORT / "report.html").read_text()
    return request


@pytest.mark.parametrize("lost", ["data/b.jpg", "staged", f"{EXPORT}/manifest.json"])
def test_a_check_that_cannot_finish_leaves_no_earlier_pass(passed, lost):
    Path(lost).rename("elsewhere")
    with pytest.raises((UserError, OSError)):
        check.check_parity(passed)
    assert not (PARITY / "manifest.json").exists()
    assert not (PARITY / "parity.json").exists()
    if (EXPORT / "manifest.json").exists():
        assert "Passed" not in (EXPORT / "report.html").read_text()
