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
    generator = random.Random(0)
    labels = [f"{_WORDS[index % len(_WORDS)]} {index % 7 + 1}" for index in range(48)]
    labels[5] = "Fish & Chips"  # the dictionary has no &
    labels[9] = "Call 0000000000000000"  # it needs too many time steps
    entries = {
        f"images/{index}.png": _draw(label, generator, is_transparent=index == 13)
        for index, label in enumerate(labels)
    }
    del entries["images/17.png"]
    lines = [f"images/{index}.png\t{label}\n" for index, label in enumerate(labels)]
    lines[20] = lines[20].replace("/", "\\")
    characters = string.digits + string.ascii_letters
    entries |= {
        "train.txt": "".join(lines[:40]).encode("utf-8-sig"),
        "val.txt": "".join(lines[40:]).encode(),
        "dict.txt": "".join(f"{char}\n" for char in characters).encode(),
        "rec.yml": CONFIG.encode(),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(f"signs/{name}", _FIXED_TIME), data)


def _draw(text: str, generator: random.Random, is_transparent: bool) -> bytes:
    font = ImageFont.load_default(22)
    ground = (0, 0, 0, 0)
    if not is_transparent:
        red, green, blue = (generator.randrange(170, 256) for _ in range(3))
        ground = (red, green, blue, 255)
    image = Image.new("RGBA", (round(font.getlength(text)) + 8, 32), ground)
    ImageDraw.Draw(image).text((4, 2), text, "black", font)
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    return encoded.getvalue()
