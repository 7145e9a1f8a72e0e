"""What timm makes of a folder: [source, label, digest of the TResNet tensor], in its order."""

import hashlib
import json
import os
import sys
from pathlib import Path

from timm.data import ImageDataset, create_transform

folder = json.loads(Path(sys.argv[1]).read_text())
transform = create_transform(
    224, interpolation="bilinear", crop_pct=0.875, mean=(0, 0, 0), std=(1, 1, 1)
)
dataset = ImageDataset(folder, transform=transform, input_img_mode="RGB")
answer = []
for index, path in enumerate(dataset.filenames(absolute=True)):
    tensor, label = dataset[index]
    digest = hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
    answer.append([os.path.relpath(path, folder), label, digest])
Path(sys.argv[2]).write_text(json.dumps(answer))
