"""The steps that make up the inputs that the shipped config.yaml names."""

from dataclasses import replace
from pathlib import Path

from tensormill.core.ownership import OwnedFolder
from tensormill.plan.stage import StagePlan
from tensormill.plan.step import Step

DEMO = "work/demo"
DEMO_IMAGES, DEMO_CHECKPOINT, DEMO_SIGNS = (
    f"{DEMO}/{name}.zip" for name in ("shapes", "bert", "signs")
)
DEMO_META = tuple(
    f"{DEMO}/meta/{name}"
    for name in ("Imagenet32_train.zip", "untrained.pth", "collected_database.pt")
)


class DemoPlan(StagePlan):
    def results(self) -> list[str]:
        return []

    def images(self) -> Step:
        return self._demo("images", "images", DEMO_IMAGES)

    def checkpoint(self) -> Step:
        return self._demo("weights", "weights", DEMO_CHECKPOINT)

    def signs(self) -> Step:
        return self._demo("ocr", "images", DEMO_SIGNS)

    def meta(self) -> Step:
        return self._demo("meta", "torch", *DEMO_META)

    def is_users_own(self, path: Path) -> bool:
        """Whether a file with a demo's name is none that we made. It is then a source like any."""
        for step in (
            (self.images(), self.checkpoint(), self.signs(), self.meta()) if path.exists() else ()
        ):
            if path.parent == step.output.parent and path.name in (
                step.output.name,
                *step.other_outputs,
            ):
                return not OwnedFolder(path.parent, step.stage).owns(path.name)
        return False

    def _demo(self, stage: str, env: str, output: str, *others: str) -> Step:
        step = self._step(f"{stage}/make_demo.py", env, output, {})
        return replace(
            step, stage=f"{stage}-demo", other_outputs=[Path(one).name for one in others]
        )
