"""Folders of .bin files, as scripts that use torchvision or transformers write them."""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image
from torchvision import transforms as tv

question = json.loads(Path(sys.argv[1]).read_text())
torch.manual_seed(0)
BICUBIC, CROP = tv.InterpolationMode.BICUBIC, tv.CenterCrop(224)
NORMALISE = tv.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def processor(backend):
    loaded = transformers.AutoImageProcessor.from_pretrained(question["model"], backend=backend)
    return lambda image: loaded(image, return_tensors="pt")["pixel_values"]


SCRIPTS = {
    "flip": [tv.Resize(256), CROP, tv.RandomHorizontalFlip(), tv.ToTensor()],
    "aliased": [tv.ToTensor(), tv.Resize(256, antialias=False), CROP],
    "aliased-bicubic": [tv.ToTensor(), tv.Resize(256, BICUBIC, antialias=False), CROP, NORMALISE],
    "pil": [processor("pil")],
    "torchvision": [processor("torchvision")],
}
for name, steps in SCRIPTS.items():
    (out := Path(question["out"], name)).mkdir(parents=True)
    for path in sorted(Path(question["images"]).iterdir()):
        tv.Compose(steps)(Image.open(path).convert("RGB")).numpy().tofile(out / f"{path.stem}.bin")
Path(sys.argv[2]).write_text(json.dumps(list(SCRIPTS)))
