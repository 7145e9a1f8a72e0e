"""The steps that make up the inputs that the shipped config.yaml names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensormill.core.demos import DemoRequest
from tensormill.core.ownership import OwnedFolder
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step

DEMO = "work/demo"
DEMO_IMAGES = f"{DEMO}/shapes.zip"
DEMO_CHECKPOINT = f"{DEMO}/bert.zip"
DEMO_SIGNS = f"{DEMO}/signs.zip"
DEMO_META = tuple(
    f"{DEMO}/meta/{name}"
    for name in ("Imagenet32_train.zip", "untrained.pth", "collected_database.pt")
)


class DemoPlan(StagePlan):
    def results(self) -> list[str]:
        return []

    def images(self) -> Step:
        return self._demo("images", env="images", outputs=[DEMO_IMAGES])

    def checkpoint(self) -> Step:
        return self._demo("weights", env="weights", outputs=[DEMO_CHECKPOINT])

    def signs(self) -> Step:
        return self._demo("ocr", env="images", outputs=[DEMO_SIGNS])

    def meta(self) -> Step:
        return self._demo("meta", env="torch", outputs=DEMO_META)

    def is_users_own(self, path: Path) -> bool:
        """Whether a file with a demo's name is none that we made. It is then a source like any."""
        if not path.exists():
            return False
        for step in (self.images(), self.checkpoint(), self.signs(), self.meta()):
            names = [step.output.name, *step.other_outputs]
            if path.parent == step.folder and path.name in names:
                return not OwnedFolder(step.folder, step.stage).owns(path.name)
        return False

    def _demo(self, stage: str, env: str, outputs: Sequence[str]) -> Step:
        request = DemoRequest(
            owner=f"{stage}-demo", files=[self._host.path(output) for output in outputs]
        )
        step = self._job(
            request,
            script=f"{stage}/make_demo.py",
            env=env,
            output=outputs[0],
            other_outputs=[file.name for file in request.files[1:]],
        )
        return replace(step, stage=request.owner)
