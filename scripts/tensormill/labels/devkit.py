"""ImageNet's ILSVRC2012 devkit. Its ids are not class indexes: only meta.mat relates the two."""

from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.text import read_text
from tensormill.exports.labels import Row
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList

META, TRUTH = "meta.mat", "ILSVRC2012_validation_ground_truth.txt"
_MAX_META_BYTES = 10**7  # the real one has 0.1 MB


@dataclass(frozen=True)
class Devkit:
    origin: str
    folder: Path

    @classmethod
    def find(cls, origin: str, root: Path) -> "Devkit | None":
        folders = [root, root / "data", *sorted(root.glob("*/data"))] if root.is_dir() else []
        return next((cls(origin, one) for one in folders if (one / META).is_file()), None)

    def classes(self) -> ClassList:
        return ClassList(self.origin, sorted(self._leaves().values()))

    def rows(self) -> list[Row]:
        """Line N is about validation image N."""
        if not (self.folder / TRUTH).is_file():
            raise UserError(f"{self.origin} has no {TRUTH}. Use ILSVRC2012_devkit_t12.tar.gz.")
        leaves, rows = self._leaves(), []
        lines = read_text(self.folder / TRUTH, cells.MAX_FILE_BYTES).split()
        for number, line in enumerate(lines, 1):
            entry = leaves.get(cells.as_index(line) or 0)
            if entry is None:
                raise self._damaged(f"entry {number} of {TRUTH} is no id in {META}")
            rows.append(
                Row(line=number, image=f"ILSVRC2012_val_{number:08}", label=entry.split()[0])
            )
        return rows

    def _leaves(self) -> dict[int, str]:
        """Devkit id -> wnid and words. The other synsets are the classes' ancestors."""
        from scipy.io import loadmat

        if (self.folder / META).stat().st_size > _MAX_META_BYTES:
            raise self._damaged(f"{META} is too large")
        try:
            synsets = loadmat(self.folder / META, squeeze_me=True, variable_names=["synsets"])
            return {
                int(synset["ILSVRC2012_ID"]): f"{synset['WNID']} {synset['words']}"
                for synset in synsets["synsets"]
                if synset["num_children"] == 0
            }
        except Exception:  # SciPy raises all kinds on damaged files
            raise self._damaged(f"{META} has no table of ILSVRC2012 synsets") from None

    def _damaged(self, cause: str) -> UserError:
        return UserError(f"{self.origin}: {cause}. Download ILSVRC2012_devkit_t12.tar.gz again.")
