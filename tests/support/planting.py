"""A user's files, put at random under the names that tensormill itself uses."""

import os
import random
import re
from pathlib import Path

FILES = (
    *("manifest.json", "receipt.json", "source.json", "report.html", "report.json", "whole.json"),
    *("val_label.txt", "aipp.cfg", "prep_bin.info", "samples.tsv", "classes.tsv", "val_map.txt"),
    *("weights.npz", "weights.safetensors", "tensors.tsv", "contents.tsv", "summary.txt"),
    *("summary.json", "runs.tsv", "score.json", "parity.json", "listing.json", "outcomes.jsonl"),
    *("mine.bin", "mine.jpg", "mine.npy", "ledger-1.jsonl", ".manifest.json.partial", "dict.txt"),
    *("predictions.tsv", "changed.tsv", "worst.json"),
)
FOLDERS = (
    *("", "", "", "", "bin", "jpg", "npy", "calibration", "files", "fixed", "listing", "labels"),
    *("photos-20240115", "shard-1-of-9", ".bin.partial", ".work.partial", "unfinished", "data"),
)


class Planter:
    def __init__(self, seed):
        self._random = random.Random(f"{seed} {os.environ.get('TENSORMILL_SEED', 0)}")
        self.files = {}

    def plant(self, count, *roots):
        """In any folder under `roots`, but for tensormill's private ones and the training runs."""
        for root in roots:
            root.mkdir(parents=True, exist_ok=True)
        folders = sorted({*roots, *(p for root in roots for p in root.rglob("*") if p.is_dir())})
        folders = [p for p in folders if not re.search(r"/\.tensormill|/\d+-\d{8}-\d{6}", str(p))]
        for _ in range(count):
            path = Path(*(self._random.choice(names) for names in (folders, FOLDERS, FILES)))
            if not os.path.lexists(path):
                path.parent.mkdir(exist_ok=True)
                self.files[path] = self._random.randbytes(12).hex().encode()
                path.write_bytes(self.files[path])

    def assert_intact(self):
        assert {path: path.is_file() and path.read_bytes() for path in self.files} == self.files

    def follow_advice(self, output):
        """Delete the files that a refusal names. They must all be planted ones."""
        refusals = re.findall(r"error: (\S+) holds files .* in the way: (.*)\. Move them", output)
        assert refusals, output
        for folder, names in dict.fromkeys(refusals):
            for name in re.sub(r" and \d+ more| \(edited\)", "", names).split(", "):
                [path] = [one for one in self.files if one.match(f"{folder}/{name}")]
                path.unlink()
                del self.files[path]
