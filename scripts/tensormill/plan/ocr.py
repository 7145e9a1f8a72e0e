"""The step from a PaddleOCR config and its data to a preflight's result."""

from dataclasses import replace

from tensormill.config.model import Config
from tensormill.config.ocr import Preflight
from tensormill.core.manifest import MANIFEST
from tensormill.ocr.outside import has_changed
from tensormill.ocr.settings import SUMMARY, env_name
from tensormill.plan.host import Host
from tensormill.plan.sources import SourcePlan
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step

OCR = "results/ocr/{name}"
OCR_MANIFEST = f"{OCR}/{MANIFEST}"


class OcrPlan(StagePlan):
    target, section = "ocr", "ocr"

    def __init__(self, host: Host, config: Config, sources: SourcePlan) -> None:
        super().__init__(host, config)
        self._sources = sources

    def results(self) -> list[str]:
        return [OCR_MANIFEST.format(name=name) for name in self._config.ocr]

    def staged(self, name: str) -> list[str]:
        """The source, and then the checkout if there is one."""
        return [self._sources.staged(one) for _, one in self._preflight(name).locations()]

    def step(self, name: str) -> Step:
        entry, output = self._preflight(name), OCR_MANIFEST.format(name=name)
        record = entry.model_dump(exclude={"source", "checkout"})
        settings = {
            "preflight": record | {"overrides": [entry.override_words()]},
            "insides": [location.inside for _, location in entry.locations()],
        }
        env = env_name(record)
        before = [self._sources.step_of(location) for _, location in entry.locations()]
        if entry.check_model:  # the preflight starts this script, so no import leads to it
            before.append(self._step("ocr/try_model.py", env, output, {}))
        step = self._step("ocr/preflight_ocr.py", env, output, settings, *before)
        return replace(
            step,
            # fixed/ holds absolute paths, so a project that has moved needs a new one.
            made_from=[*step.made_from, str(step.output.absolute())],
            is_damaged=lambda: has_changed(step.output.parent),
            other_outputs=[SUMMARY],
        )

    def _preflight(self, name: str) -> Preflight:
        return self._entry(self._config.ocr, name)
