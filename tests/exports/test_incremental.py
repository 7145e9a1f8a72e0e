"""The export's steps run again and again in one folder, as the workflow runs them."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from support.files import encoded, jpeg, jpegs, noise, read_tree, remove, write_tree
from tensormill.core import file_states
from tensormill.core.errors import UserError
from tensormill.core.ownership import OwnedFolder
from tensormill.exports import durability, finish, ledger
from tensormill.exports.describe import Describer
from tensormill.exports.labels import Labels
from tensormill.exports.prepare import listing_job, tasks_job
from tensormill.exports.requests import (
    DescribeRequest,
    Forms,
    ListingRequest,
    PlannedRecipe,
    SampleReading,
    ShardRequest,
    TasksRequest,
)
from tensormill.exports.shard import must_be_repeated, shard_job, share
from tensormill.images.convert import make_converter, make_target
from tensormill.images.samples import IMAGES
from tensormill.recipes.apply import Picture
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import to_json
from tensormill.sources.tree import FolderTree

DATA, BIN = Path("data"), Path("kept/tresnet/bin")
SOURCE = {"source": DATA, "reading": SampleReading(max_entries=100)}


def open_folder(folder, _):
    return FolderTree(folder)


def no_labels(tree, listing, *_):
    return Labels("none", [None] * listing.count)


class Exporter:
    def __init__(self, folder, recipes=("tresnet",), program=""):
        self.work = Path(f"{folder}-work")
        self.folder, self.recipes, self.program = Path(folder), recipes, program
        self.listing, self.tasks = self.work / "listing", self.work / "tasks"
        self.shards = tuple(self.work / f"shard-{shard}-of-3" for shard in (1, 2, 3))

    def recipe(self, name):
        spec = {"steps": to_json(PRESETS[name].recipe), "changes": []}
        return PlannedRecipe(
            name=name, spec=spec, result=self.folder / name, program=self.program, max_pixels=10**7
        )

    def run_shards(self):
        remove(*self.shards)
        listing = ListingRequest(**SOURCE, labelling={}, label_files={}, out=self.listing)
        listing_job(listing, IMAGES, no_labels, open_folder)
        recipes = list(map(self.recipe, self.recipes))
        tasks = TasksRequest(**SOURCE, recipes=recipes, listing=None, out=self.tasks)
        tasks_job(tasks, IMAGES, make_target, open_folder)
        self.repeat_shards()

    def repeat_shards(self):
        for shard, out in enumerate(self.shards, 1):
            request = ShardRequest(
                **SOURCE, dataset="", tasks=self.tasks, shard=shard, shards=3, out=out
            )
            shard_job(request, make_converter, open_folder)

    def describe(self, name):
        request = DescribeRequest(
            **SOURCE,
            dataset={},
            forms=Forms(),
            skips_unusable=True,
            recipe=self.recipe(name),
            listing=self.listing,
            shards=self.shards,
            tensors_fingerprint="these",
        )
        finish.describe_job(
            request,
            make_target,
            make_converter,
            lambda _: Describer(),
            lambda *_: None,
            open_folder,
        )

    def gather(self):
        for name in self.recipes:
            self.describe(name)

    def run(self):
        self.run_shards()
        self.gather()
        return self


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded, once for each tensor made of them."""
    files, through = [], Picture.through
    monkeypatch.setattr(
        Picture, "through", lambda self, recipe: files.append(self._data) or through(self, recipe)
    )
    return files


@pytest.fixture
def kept(decoded):
    files = jpegs("a/1.jpg", "a/2.jpg", "a/10.jpg", "b/3.jpg", "b/4.jpg")
    write_tree(DATA, files | {"b/5.bmp": encoded(noise(5), "BMP")})
    exporter = Exporter("kept").run()
    decoded.clear()
    return exporter


def assert_decoded_and_as_fresh(decoded, *names, recipes=("tresnet",)):
    assert sorted(decoded) == sorted((DATA / name).read_bytes() for name in names)
    Exporter("fresh", recipes).run()
    assert read_tree("kept") == read_tree("fresh")


def rewrite_unseen(path, data):
    """With the size and the modification time that it had."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_only_added_and_changed_images_are_decoded(kept, decoded, capfd):
    write_tree(DATA, {"a/0.jpg": jpeg(20), "c/9.jpg": jpeg(21)})
    rewrite_unseen(DATA / "b/5.bmp", encoded(noise(22), "BMP"))
    (DATA / "a/2.jpg").unlink()
    untouched = (BIN / "10.bin").stat()

    kept.run()

    assert "4 tensors kept, 3 made" in capfd.readouterr().err
    assert (BIN / "10.bin").stat().st_ctime_ns == untouched.st_ctime_ns
    assert list(kept.work.rglob("*.bin")) == []
    assert_decoded_and_as_fresh(decoded, "a/0.jpg", "c/9.jpg", "b/5.bmp")


@pytest.mark.parametrize("copied", [DATA, BIN])
def test_copied_files_are_known_by_their_digests(kept, decoded, copied):
    copied.rename("old")
    shutil.copytree("old", copied)
    kept.run()
    assert_decoded_and_as_fresh(decoded)


def test_a_tensor_whose_name_changes_is_not_decoded_again(kept, decoded):
    write_tree(DATA, {"c/1.jpg": jpeg(20)})
    kept.run()
    assert not (BIN / "1.bin").exists()
    assert_decoded_and_as_fresh(decoded, "c/1.jpg")


DAMAGE = {
    "edited": lambda path: rewrite_unseen(path, path.read_bytes()[:-1] + b"\x01"),
    "cut": lambda path: os.truncate(path, 100),
    "deleted": Path.unlink,
    "swapped": lambda path: shutil.copy2(path.with_stem("4"), path),
    "linked": lambda path: path.symlink_to(path.rename("elsewhere").absolute()),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("after_the_shards", [False, True])
def test_a_damaged_tensor_is_never_reused(kept, decoded, damage, after_the_shards):
    if after_the_shards:
        kept.run_shards()
    DAMAGE[damage](BIN / "3.bin")
    kept.gather() if after_the_shards else kept.run()
    assert not (BIN / "3.bin").is_symlink()
    assert_decoded_and_as_fresh(decoded, "b/3.jpg")


def test_a_tensor_damaged_in_its_shard_is_made_again(kept, decoded):
    write_tree(DATA, {"c/9.jpg": jpeg(20)})
    kept.run_shards()
    DAMAGE["edited"](next(kept.work.rglob("9.bin")))
    kept.gather()
    assert_decoded_and_as_fresh(decoded, "c/9.jpg", "c/9.jpg")


@pytest.mark.parametrize("one_disk", [True, False])
def test_a_first_export_takes_the_shards_folder_without_its_leftovers(kept, monkeypatch, one_disk):
    first = Exporter("first")
    first.run_shards()
    new = next(first.work.rglob("3.bin")).parent
    write_tree(new, {"3.bin": b"cut short", "gone.bin": b"", "input/gone.bin": b""})
    first.repeat_shards()  # as after a kill
    number, rename = new.stat().st_ino, os.rename

    def between_disks(old, to):
        if str(first.work) in str(old):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(old, to)

    monkeypatch.setattr(os, "rename", rename if one_disk else between_disks)
    first.gather()

    assert (Path("first/tresnet/bin").stat().st_ino == number) == one_disk
    assert sorted(os.listdir("first/tresnet/bin")) == sorted(os.listdir(BIN))
    assert read_tree("first") == read_tree("kept")
    assert ledger.Ledger(Path("first/tresnet")).is_tallied("these")
    assert not (first.work / "tensors").exists()


def test_a_first_gather_that_dies_after_taking_the_folder_decodes_nothing_again(kept, decoded):
    first = Exporter("first")
    first.run_shards()
    decoded.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger.Ledger, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            first.gather()
    assert not Path("first/tresnet/bin").exists()
    first.gather()
    assert decoded == []
    assert read_tree("first") == read_tree("kept")


@pytest.mark.parametrize("changed", [1, 3])
def test_room_is_asked_for_changed_images_and_not_for_copied_ones(kept, monkeypatch, changed):
    DATA.rename("old")
    shutil.copytree("old", DATA)
    write_tree(DATA, {f"a/{name}.jpg": jpeg(20 + name) for name in (1, 2, 10)[:changed]})
    usage = shutil.disk_usage(".")._replace(free=2 * (BIN / "1.bin").stat().st_size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refusal = pytest.raises(UserError, match=r"exporting 3 images .* needs 1.8 MB more")
    with refusal if changed > 2 else nullcontext():
        kept.run()


def test_the_tally_is_what_the_plan_will_find(kept):
    write_tree(DATA, {"c/9.jpg": jpeg(20), "b/3.jpg": b"bad"})
    kept.run()
    assert ledger.Ledger(BIN.parent).is_tallied("these")
    assert not ledger.Ledger(BIN.parent).is_tallied("others")
    (BIN / "1.bin").touch()
    assert not ledger.Ledger(BIN.parent).is_tallied("these")


@pytest.mark.parametrize("left", [b"", bytes(500), b'{"source": "c/9.j'])
def test_a_shards_record_that_a_power_cut_garbled_is_made_up_for(kept, decoded, left):
    write_tree(DATA, {"c/9.jpg": jpeg(20)})
    kept.run_shards()
    next(kept.work.glob("shard-*/*/outcomes.jsonl")).write_bytes(left)
    kept.gather()
    assert_decoded_and_as_fresh(decoded, "c/9.jpg", "c/9.jpg")


def test_an_image_that_goes_bad_loses_its_tensor(kept, decoded):
    write_tree(DATA, {"b/3.jpg": jpeg()[:700]})
    kept.run()
    assert not (BIN / "3.bin").exists()
    assert_decoded_and_as_fresh(decoded, "b/3.jpg")


def test_another_program_or_a_damaged_ledger_reuses_nothing(kept, decoded):
    Exporter("kept", program="new").run()
    assert len(decoded) == 6
    [file] = kept.folder.rglob("ledger.jsonl")
    file.write_bytes(file.read_bytes()[:-30])
    Exporter("kept", program="new").run()
    assert len(decoded) == 12


def test_a_new_recipe_leaves_the_other_alone(kept, decoded):
    both = ("tresnet", "aipp")
    Exporter("kept", both).run()
    assert_decoded_and_as_fresh(decoded, *read_tree(DATA), recipes=both)


@pytest.mark.parametrize("has_locks", [True, False])
def test_exports_that_finish_together_take_turns_at_a_shards_record(kept, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr("tensormill.core.locks.hold", lambda *_, **__: "unsupported")
    exporter = Exporter("both", ("tresnet", "aipp"))
    exporter.run_shards()
    meeting, rewrite = threading.Barrier(2, timeout=1), OwnedFolder._rewrite

    def rewrite_together(folder):
        if folder.path in exporter.shards:
            with suppress(threading.BrokenBarrierError):
                meeting.wait()
        rewrite(folder)

    monkeypatch.setattr(OwnedFolder, "_rewrite", rewrite_together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(exporter.describe, exporter.recipes))

    assert [list(OwnedFolder(shard).files) for shard in exporter.shards] == [["receipt.json"]] * 3


@pytest.mark.parametrize("moves", [0, 1, 2])
@pytest.mark.parametrize("shards_again", [False, True])
def test_a_gather_that_dies_shows_no_mix_and_can_be_repeated(kept, decoded, moves, shards_again):
    changed = {"a/1.jpg": jpeg(20), "b/4.jpg": jpeg(21), "c/9.jpg": jpeg(22)}
    write_tree(DATA, changed)
    kept.run_shards()
    allowed = [ledger.move] * moves
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "move", lambda *paths: allowed.pop()(*paths))
        with pytest.raises(IndexError):
            kept.gather()
    assert not BIN.exists()

    decoded.clear()
    kept.run() if shards_again else kept.gather()
    assert_decoded_and_as_fresh(decoded, *(changed if shards_again else ()))


@pytest.mark.parametrize(
    ("tasks", "samples", "shards", "busy"),
    [(20_000, 20_000, 8, 8), (300, 20_000, 8, 2), (0, 9, 4, 0), (12, 12, 4, 4), (5, 5, 300, 5)],
)
def test_shards_share_all_tasks_and_few_start_for_a_small_update(tasks, samples, shards, busy):
    runs = [range(*share(tasks, samples, shard, shards)) for shard in range(1, shards + 1)]
    assert [task for run in runs for task in run] == list(range(tasks))
    assert sum(map(bool, runs)) == busy


def copies():
    return [path.read_bytes() for path in (BIN.parent / finish.EDITED).rglob("*.edited-*")]


@pytest.mark.parametrize("change", ["none", "sample edited", "sample gone", "program", "no ledger"])
def test_an_edited_tensor_is_kept_whatever_replaces_it(kept, capfd, change):
    DAMAGE["edited"](BIN / "3.bin")
    edited = (BIN / "3.bin").read_bytes()
    (BIN / "4.bin").touch()
    if change == "sample edited":
        write_tree(DATA, {"b/3.jpg": jpeg(20)})
    elif change == "sample gone":
        remove(DATA / "b/3.jpg")
    elif change == "no ledger":
        remove(*kept.folder.rglob("ledger.jsonl"))
    Exporter("kept", program="new" if change == "program" else "").run()
    assert copies() == [edited]
    assert "kept/tresnet/bin/3.bin has been edited. A copy is kept" in capfd.readouterr().err
    kept.run()
    assert copies() == [edited]


@pytest.fixture
def unflushed(monkeypatch):
    """As a large export is, with a way to restart the machine."""
    monkeypatch.setattr(finish, "is_cheap_to_flush", lambda _: False)
    return lambda: monkeypatch.setattr(durability, "_mount", lambda _: ("another boot", "ext4"))


@pytest.fixture
def garble(monkeypatch):
    """Zeroes a file, and hides that from every look at its times, as a power cut does."""
    real_state, states = file_states.state_of, {}
    monkeypatch.setattr(
        file_states, "state_of", lambda status: states.get(status.st_ino) or real_state(status)
    )

    def zero(path):
        states[path.stat().st_ino] = real_state(path.stat())
        path.write_bytes(bytes(path.stat().st_size))

    return zero


def test_after_a_restart_unflushed_tensors_count_only_by_their_digests(
    unflushed, kept, decoded, garble
):
    garble(BIN / "3.bin")
    assert ledger.Ledger(BIN.parent).is_tallied("these")  # its state does not give it away
    unflushed()
    assert not ledger.Ledger(BIN.parent).is_tallied("these")
    kept.run()
    assert copies() == []
    assert_decoded_and_as_fresh(decoded, "b/3.jpg")


def test_after_a_restart_sound_tensors_are_read_only_once(unflushed, kept, monkeypatch):
    unflushed()
    assert ledger.Ledger(BIN.parent).is_tallied("these")
    monkeypatch.setattr(ledger, "has_digest", None)
    assert ledger.Ledger(BIN.parent).is_tallied("these")


def test_after_a_restart_a_shards_tensors_count_only_by_their_digests(
    unflushed, kept, decoded, garble
):
    write_tree(DATA, {"c/8.jpg": jpeg(21), "c/9.jpg": jpeg(20)})
    kept.run_shards()
    garble(next(kept.work.rglob("9.bin")))
    assert not must_be_repeated(kept.shards[0])
    unflushed()
    assert must_be_repeated(kept.shards[0])
    kept.gather()
    assert_decoded_and_as_fresh(decoded, "c/8.jpg", "c/9.jpg", "c/9.jpg")
