"""The step from a PaddleOCR config and its data to a preflight's result."""

from dataclasses import replace

from tensormill.config.model import Config
from tensormill.core.manifest import MANIFEST
from tensormill.core.request import Request
from tensormill.ocr.result import SUMMARY, outside_has_changed
from tensormill.plan.host import Host
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step

OCR = "results/ocr/{name}"
OCR_MANIFEST = f"{OCR}/{MANIFEST}"


class OcrPlan(StagePlan):
    target = "ocr"
    section = "ocr"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources

    def results(self) -> list[str]:
        return [OCR_MANIFEST.format(name=name) for name in self._config.ocr]

    def step(self, name: str) -> Step:
        entry = self._entry(self._config.ocr, name)
        output = OCR_MANIFEST.format(name=name)
        staged = {key: self._sources.staged_step(location) for key, location in entry.locations()}
        request = entry.request(
            out=self._folder(output),
            source=staged["source"].folder,
            checkout=staged["checkout"].folder if "checkout" in staged else None,
            are_staged=True,
        )
        env = request.env()
        trial = []
        if entry.check_model:  # the preflight starts this script, so no import leads to it
            trial.append(self._job(Request(), script="ocr/try_model.py", env=env, output=output))
        step = self._job(
            request,
            script="ocr/preflight_ocr.py",
            env=env,
            output=output,
            reads=list(staged.values()),
            depends_on=trial,
            # fixed/ holds absolute paths, so a project that has moved needs a new one.
            data=[str(request.out.absolute())],
            other_outputs=[SUMMARY],
        )
        return replace(step, is_damaged=lambda: outside_has_changed(step.folder))
