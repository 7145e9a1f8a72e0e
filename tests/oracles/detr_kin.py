"""What transformers' post-processing makes of the outputs of each kind of DETR."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers

question = json.loads(Path(sys.argv[1]).read_text())
arrays = np.load(question["outputs"])
outputs = SimpleNamespace(**{name: torch.tensor(array) for name, array in arrays.items()})
answer = {}
for architecture, processor_name in question["processors"].items():
    assert hasattr(transformers, architecture), architecture
    processor = getattr(transformers, processor_name)()
    [found] = processor.post_process_object_detection(outputs, 0, [question["size"]])
    rows = torch.column_stack([found["boxes"], found["scores"], found["labels"]])
    answer[architecture] = rows[found["scores"].argsort(descending=True)].tolist()
Path(sys.argv[2]).write_text(json.dumps(answer))
