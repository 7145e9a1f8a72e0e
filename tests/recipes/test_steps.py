"""A new step is one file and one entry in the list, and none of its parts can be left out."""

import io
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from support.files import REPOSITORY, encoded, noise, write_tree
from tensormill.core.errors import UserError
from tensormill.parity.counterpart import counterpart, reference
from tensormill.recipes.apply import apply
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import Cast, Decode, Layout, Step, by_name, from_json, to_json
from tensormill.recipes.steps.base import KeyedStep, ValueStep
from tensormill.recipes.values import ValueMap

PARTS = ["syntax", "from_json", "to_json", "check", "geometry", "operation"]
PARTS += ["map_values", "scaled", "torchvision"]
KEEP_TOP = """
from dataclasses import dataclass, field, replace

from tensormill.recipes.steps.base import KeyedStep, SpatialStep
from tensormill.recipes.steps.state import RecipeError, Side


@dataclass(frozen=True)
class Top(KeyedStep, SpatialStep):
    rows: Side = field(metadata={"help": "How many to keep."})

    def check(self, bounds):
        if bounds.min_size[0] < self.rows:
            raise RecipeError("too few rows")
        bounds.min_size = self.rows, bounds.min_size[1]
        bounds.max_size = self.rows, bounds.max_size[1]

    def geometry(self, size, placement, max_pixels):
        return (self.rows, size[1]), placement

    def operation(self, size):
        from tensormill.image_io.pixels import as_array

        return lambda pixels: as_array(pixels)[: self.rows]

    def scaled(self, scale):
        return replace(self, rows=scale((self.rows, 1))[0])

    def torchvision(self):
        return None
"""


@dataclass(frozen=True)
class Invert(KeyedStep, ValueStep):
    def check(self, bounds):
        bounds.ranges = [(255 - high, 255 - low) for low, high in bounds.ranges]

    def compute(self, planes):
        return 255 - planes

    def scaled(self, scale):
        return self

    def torchvision(self):
        return None


def test_a_new_file_and_its_entry_reach_the_config_the_export_and_the_manifest(tmp_path):
    library = shutil.copytree(REPOSITORY / "scripts/tensormill", tmp_path / "copy/tensormill")
    (library / "recipes/steps/top.py").write_text(KEEP_TOP)
    listing = library / "recipes/steps/__init__.py"
    entry = "from tensormill.recipes.steps.top import Top\nSTEPS = by_name(Top, "
    listing.write_text(listing.read_text().replace("STEPS = by_name(", entry))
    image = noise(size=(8, 8))
    write_tree("data", {"a.png": encoded(image, "PNG")})

    def tensormill(*arguments):
        script = "import sys; from tensormill.cli.main import main; main(sys.argv[1:])"
        env = {**os.environ, "PYTHONPATH": str(library.parent)}
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def export(rows):
        steps = f"[resize: {{rule: stretch, size: 4}}, top: {{rows: {rows}}}, layout: hwc]"
        recipe = f"{{steps: {steps}, size: [6, 8]}}"
        return tensormill("bin", "data", "out", "-j1", "--recipe", recipe)

    rows = json.loads(tensormill("schema").stdout)["$defs"]["Top"]["properties"]["rows"]
    assert rows["description"] == "How many to keep."
    assert "top.rows: must be greater than or equal to 1" in export(0).stderr
    assert "top: too few rows" in export(5).stderr
    assert export(3).returncode == 0
    assert Path("out/bin/a.bin").read_bytes() == np.asarray(image)[:6].tobytes()
    steps = json.loads(Path("out/manifest.json").read_text())["settings"]["steps"]
    assert steps[2] == {"top": {"rows": 6}}


def test_a_new_value_step_is_run_inverted_and_not_passed_over_by_parity():
    image, recipe = noise(), (Decode(), Cast("float32"), Invert(), Layout("hwc"))
    tensor = apply(recipe, io.BytesIO(encoded(image, "PNG")), 10**6).tensor
    assert np.array_equal(tensor, 255 - np.asarray(image))
    assert np.array_equal(ValueMap.of(recipe).pixels(tensor), image)
    assert counterpart({}, (*recipe[:2], recipe[3])) == "torchvision"
    assert counterpart({}, recipe) is None
    with pytest.raises(UserError, match="lack this recipe's steps"):
        reference({}, recipe)


@pytest.mark.parametrize("missing", PARTS)
def test_a_step_that_lacks_a_part_is_refused(missing):
    kind = type("Half", (Step,), {part: getattr(Cast, part) for part in PARTS if part != missing})
    with pytest.raises(TypeError, match=f"the step Half lacks {missing}$"):
        by_name(kind)
    with pytest.raises(TypeError, match=missing):
        kind()


@pytest.mark.parametrize("name", PRESETS)
def test_steps_survive_json(name):
    recipe = PRESETS[name].recipe
    assert from_json(json.loads(json.dumps(to_json(recipe)))) == recipe


def test_planning_with_steps_loads_no_array_library():
    script = """
import sys
import tensormill.config.load, tensormill.plan.workflow
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resolve import required_packages, resolve
from tensormill.recipes.steps import to_json
from tensormill.parity.counterpart import counterpart

starts = [{"steps": to_json(one.recipe)} for one in PRESETS.values()] + [{"timm": {"name": "x"}}]
for start in starts:
    spec = start | {"changes": [{"size": [64, 64]}]}
    counterpart(spec, resolve(spec)), required_packages(spec)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "tensormill.recipes.steps.resize" in loaded
    assert not loaded & {"numpy", "PIL", "cv2", "torch", "torchvision", "timm", "llvmlite"}
