"""Our folder on a board, and making room in it. Nothing outside it is changed.

    HOST_DIR/.tensormill/board-NAME/
        sent/       what earlier runs have sent, so that rsync need only send changes
        sent.txt    their names, noted before they are sent. No other file in sent/ is removed
        arriving/   files that a broken link has left unfinished
        runs/RUN/   one start of a command: links to its files in sent/, its lists and its results

A run's name is never used again, so a command that outlives its link harms no later one.
"""

import posixpath
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from shlex import join, quote

from tensormill.core.console import say
from tensormill.core.digests import has_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.scoring.runners.board.link import REMOTE, Link
from tensormill.scoring.runners.device_job import DeviceFile

_BLOCK_BYTES = 4096
_NAMES_IN_A_CALL = 200  # a command line has a limit
_SPARE_SHARE = 0.05  # of the room, left to the board's other programs
_MIN_SPARE_BYTES = 10**6
_MAX_SPARE_BYTES = 500 * 10**6
# Renamed first, since a run that is half removed could still be fetched.
_CLEAR_RUNS = "mv runs old-runs.$$; rm -rf old-runs.* || true; mkdir runs"
_DF_LINE = re.compile(r"\s\d+\s+\d+\s+(?P<free>-?\d+)\s+\d+%\s")
_DU_LINE = re.compile(r"(?m)^(\d+)\s+(sent/.+)$")
_PLAIN_PATH = re.compile(r"[\w/.@+-]+", re.ASCII)


@dataclass(frozen=True)
class Shipment:
    """Files that the command finds in one folder."""

    kind: str  # that folder's name in a run
    origin: Path  # what they belong to here. Each origin has its own folder in sent/
    files: Sequence[DeviceFile]

    @cached_property
    def folder(self) -> str:
        return f"sent/{self.kind}-{value_digest(str(self.origin.absolute()))[:12]}"


def on_disk(size: int) -> int:
    return max(-(-size // _BLOCK_BYTES), 1) * _BLOCK_BYTES


class BoardFolder:
    def __init__(self, link: Link, host_dir: str, max_bytes: int | None) -> None:
        self._link = link
        self._max_bytes = max_bytes
        self._alias = f"{link.claim}/work"  # a link to it, whose path needs no quoting
        inside = posixpath.join(".", re.sub("^~(/+|$)", "", host_dir), PRIVATE, "board-")
        # Boards may share a home over NFS, so each has a folder of its own.
        answer = link.shell(
            f"""cd
            folder={quote(inside)}$(uname -n)
            mkdir -p "$folder/sent" "$folder/arriving" "$folder/runs"
            cd "$folder"
            true >>sent.txt
            ln -s "$PWD" {quote(self._alias)}
            cat /proc/sys/kernel/random/boot_id
            pwd"""
        )
        self.boot, self.path = answer.removesuffix("\n").split("\n", 1)
        self._noted = set(self._shell("cat sent.txt").split("\n"))
        self._sent: dict[str, int] = {}  # the sizes of those that are there
        self._usable = 0

    def path_of(self, run: str) -> str:
        """Lists of inputs have no quoting, and ais_bench splits a path at commas."""
        return f"{self.path if _PLAIN_PATH.fullmatch(self.path) else self._alias}/runs/{run}"

    def has(self, run: str) -> bool:
        return bool(self._shell(f"[ ! -d runs/{run}/out ] || echo y"))

    def clear_runs(self) -> None:
        if self._shell(f"{_CLEAR_RUNS}; ls -d old-runs.* 2>/dev/null || true"):
            say(
                f"{self._link.host}: {self.path}/old-runs.* cannot be removed, perhaps because "
                "the command ran as another user. Delete it there, to get its room back."
            )

    def measure_room(self) -> int:
        """The bytes that a run can use, with what removing our own files would free."""
        answer = self._shell(f"{_CLEAR_RUNS}; df -Pk .; du -sk arriving; du -ak sent")
        listed = _DU_LINE.findall(answer)
        self._sent = {name: int(blocks) * 1024 for blocks, name in listed if name in self._noted}
        unfinished = re.findall(r"(?m)^(\d+)\s+arriving$", answer)[0]
        room = self._free_in(answer) + int(unfinished) * 1024 + sum(self._sent.values())
        room -= int(min(max(room * _SPARE_SHARE, _MIN_SPARE_BYTES), _MAX_SPARE_BYTES))
        self._usable = max(min(room, self._max_bytes or room), 0)
        return self._usable

    def is_full(self) -> bool:
        return self._free_in(self._shell("df -Pk .")) < _MIN_SPARE_BYTES / 4

    def make_room(self, part: Sequence[Shipment], whole: Sequence[Shipment], results: int) -> None:
        """Note `part` as ours. Remove what `whole` has outdated, and as much else as is needed."""
        needed = _files(part)
        current = _files(whole)
        own_folders = tuple(f"{shipment.folder}/" for shipment in whole)
        others = self._sent.keys() - needed.keys()
        doomed = {name for name in others - current.keys() if name.startswith(own_folders)}
        excess = sum(on_disk(file.size) for file in needed.values()) + results - self._usable
        excess += sum(self._sent[name] for name in others - doomed)
        for name in sorted(others - doomed, key=lambda name: (name in current, name)):
            if excess <= 0:
                break
            doomed.add(name)
            excess -= self._sent[name]
        new = sorted(needed.keys() - self._noted)
        if doomed or new:
            noting = _calls(r"printf '%s\n' >>sent.txt", new)
            self._shell(_calls("rm -rf", sorted(doomed)) + "\n" + noting)
            self._noted.update(new)

    def send(self, part: Sequence[Shipment]) -> None:
        """By checksum: a new recipe keeps a tensor's size, and a board's clock is often wrong."""
        files = _files(part)
        with tempfile.TemporaryDirectory() as links:
            for name, file in files.items():
                link = Path(links, name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.path.absolute())
            self._link.rsync(
                "--recursive",
                "--copy-links",
                "--checksum",
                "--executability",
                "--chmod=u+rw,go-w",
                "--force",
                f"--temp-dir={self._alias}/arriving",
                f"--partial-dir={self._alias}/arriving",
                f"{links}/sent/",
                f"{REMOTE}{self._alias}/sent/",
            )
        # Afterwards, since a model may be built again while a long run is under way.
        for file in files.values():
            if not has_digest(file.path, file.digest):
                raise UserError(
                    f"{file.path} has changed since it was listed. Run again. If it is one of an "
                    "export's tensors, delete it first."
                )

    def lay_out(self, run: str, part: Sequence[Shipment], lists: Mapping[str, str]) -> None:
        """Tools read whole folders, so a run's folders hold its own files and no others."""
        lines = ["rm -rf arriving; mkdir arriving", f"mkdir runs/{run}", f"cd runs/{run}"]
        lines.append(join(["mkdir", "out", "lists", *(shipment.kind for shipment in part)]))
        for shipment in part:
            if shipment.files:
                names = _calls(r"printf '%s\0'", [file.name for file in shipment.files])
                sent = quote(f"../../{shipment.folder}/")
                lines.append(  # one process makes all the links, or copies where a disk has none
                    f"{{\n{names}\n}} | rsync --files-from=- --from0 --size-only "
                    f"--link-dest=../{sent} {sent} {shipment.kind}/"
                )
        for name, text in lists.items():
            printing = _calls("printf %s", text.splitlines(keepends=True))
            lines.append(f"{{ :\n{printing}\n}} >{quote(f'lists/{name}')}")
        self._shell("\n".join(lines))

    def fetch(self, run: str, into: Path) -> None:
        """It carries on where an earlier call was cut off."""
        self._link.rsync(
            "--recursive",
            "--links",
            "--copy-unsafe-links",
            "--checksum",
            "--inplace",
            "--delete",
            "--chmod=u+rwX,go-w",
            f"{REMOTE}{self._alias}/runs/{run}/out/",
            f"{into.absolute()}/",
        )

    def _shell(self, script: str) -> str:
        return self._link.shell(f"cd -P {quote(self._alias)}\n{script}")

    def _free_in(self, answer: str) -> int:
        line = _DF_LINE.search(answer)
        if line is None:
            raise UserError(
                f"{self._link.host}: `df -Pk` does not say how much room {self.path} has. "
                "Name a folder on another disk in `host_dir`."
            )
        return max(int(line["free"]), 0) * 1024


def _files(shipments: Iterable[Shipment]) -> dict[str, DeviceFile]:
    """By their paths in our folder."""
    return {
        f"{shipment.folder}/{file.name}": file for shipment in shipments for file in shipment.files
    }


def _calls(program: str, words: Collection[str]) -> str:
    quoted = list(map(quote, words))
    starts = range(0, len(quoted), _NAMES_IN_A_CALL)
    return "\n".join(" ".join([program, *quoted[at : at + _NAMES_IN_A_CALL]]) for at in starts)
