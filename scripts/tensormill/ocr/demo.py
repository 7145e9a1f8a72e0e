"""The demo: drawn shop signs and a CRNN config, zipped with the flaws of real label files."""

import io
import random
import string
import zipfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

_WORDS = ("OPEN", "Exit", "Bakery", "SALE", "Books", "Hotel", "Coffee", "Parking", "Tickets")
_FIXED_TIME = (2026, 1, 1, 0, 0, 0)
_SPLIT = """\
  dataset:
    name: SimpleDataSet
    data_dir: .
    label_file_list: [{labels}]
    transforms:
      - DecodeImage: {{img_mode: BGR, channel_first: false}}
      - CTCLabelEncode:
      - RecResizeImg: {{image_shape: [3, 32, 100]}}
      - KeepKeys: {{keep_keys: [image, label, length]}}
  loader:
    shuffle: {is_training}
    drop_last: {is_training}
    batch_size_per_card: 8
    num_workers: 0
"""
CONFIG = f"""\
Global:
  use_gpu: false
  epoch_num: 100
  log_smooth_window: 20
  print_batch_step: 10
  save_model_dir: ./output
  save_epoch_step: 50
  eval_batch_step: [0, 100]
  pretrained_model:
  character_dict_path: dict.txt
  max_text_length: 25
  use_space_char: true
Architecture:
  model_type: rec
  algorithm: CRNN
  Backbone: {{name: MobileNetV3, model_name: small, scale: 0.5, small_stride: [1, 2, 2, 2]}}
  Neck: {{name: SequenceEncoder, encoder_type: rnn, hidden_size: 48}}
  Head: {{name: CTCHead}}
Loss: {{name: CTCLoss}}
Optimizer: {{name: Adam, lr: {{learning_rate: 0.001}}}}
PostProcess: {{name: CTCLabelDecode}}
Metric: {{name: RecMetric, main_indicator: acc}}
Train:
{_SPLIT.format(labels="train.txt", is_training="true")}\
Eval:
{_SPLIT.format(labels="val.txt", is_training="false")}"""


def make_demo_zip(path: Path) -> None:
    chance = random.Random(0)
    labels = [f"{_WORDS[place % len(_WORDS)]} {place % 7 + 1}" for place in range(48)]
    labels[5], labels[9] = "Fish & Chips", "Call 0000000000000000"
    entries = {
        f"images/{place}.png": _draw(label, chance, is_transparent=place == 13)
        for place, label in enumerate(labels)
    }
    del entries["images/17.png"]
    lines = [f"images/{place}.png\t{label}\n" for place, label in enumerate(labels)]
    lines[20] = lines[20].replace("/", "\\")
    entries |= {
        "train.txt": "".join(lines[:40]).encode("utf-8-sig"),
        "val.txt": "".join(lines[40:]).encode(),
        "dict.txt": "".join(f"{one}\n" for one in string.digits + string.ascii_letters).encode(),
        "rec.yml": CONFIG.encode(),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(f"signs/{name}", _FIXED_TIME), data)


def _draw(text: str, chance: random.Random, is_transparent: bool) -> bytes:
    font = ImageFont.load_default(22)
    ground = (0, 0, 0, 0) if is_transparent else (*(chance.randrange(170, 256) for _ in "rgb"), 255)
    image = Image.new("RGBA", (round(font.getlength(text)) + 8, 32), ground)
    ImageDraw.Draw(image).text((4, 2), text, "black", font)
    image.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()
