"""A made-up kind of sample, with two tensors, through the engine as it is."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support.files import read_table, read_tree, write_tree
from tensormill.core.errors import UnusableSampleError, UserError
from tensormill.exports.describe import Describer
from tensormill.exports.forms import write_calibration
from tensormill.exports.kind import Converted, Converter, SampleKind, Target
from tensormill.exports.labels import Labels
from tensormill.exports.ledger import Ledger
from tensormill.exports.local_run import KindParts, export_here
from tensormill.exports.requests import (
    CalibrationSubset,
    DescribeRequest,
    Forms,
    ListingRequest,
    PlannedRecipe,
    SampleReading,
)
from tensormill.exports.result import Export
from tensormill.sources.tree import FolderTree, SourceTree

GENES = SampleKind("genes", "gene", "DNA", lambda _, name: None if ".dna" in name else "no gene")


class Bases(Converter):
    def __init__(self, tree, targets):
        pass

    def convert(self, sample, target):
        with open("converted", "a") as log:  # the shards are other processes
            print(sample.decode(), file=log)
        if set(sample) - set(b"ACGTx"):
            raise UnusableSampleError("not DNA")
        ids = np.array([b"ACGTx".index(base) for base in sample], ">i4")
        tensors = {"ids": ids, "is_t": ids == 3}
        return Converted(
            {"ids": ids} if b"x" in sample else tensors, notes=["long"] * (len(ids) > 3)
        )


def opened(tree, *_):
    return tree


def export(out="out", tree=None, describer=None, skip=False):
    Path("converted").write_text("")
    open_source = partial(opened, tree or FolderTree(Path("data")))
    parts = KindParts(
        kind=GENES,
        label=lambda tree, listing, *_: Labels("none", [None] * listing.count),
        make_target=lambda recipe: Target(recipe.name, recipe.result, steps=[], versions={}),
        make_converter=Bases,
        make_describer=lambda _: describer or Describer(),
        open_source=open_source,
        open_again=open_source,
    )
    source = {"source": Path(), "reading": SampleReading(max_entries=100)}
    work = Path(tempfile.mkdtemp(dir="."), "listing")
    listing = ListingRequest(**source, labelling={}, label_files={}, out=work)
    recipe = PlannedRecipe(name="bases", spec={}, result=Path(out))
    describing = DescribeRequest(
        **source, dataset={}, forms=Forms(), skips_unusable=skip, recipe=recipe, listing=work
    )
    export_here(parts, listing, describing, write_report=lambda *_: None, processes=2)
    return sorted(Path("converted").read_text().split())


@pytest.fixture(autouse=True)
def _data(_in_tmp_path):
    write_tree("data", {"a.dna": b"ACGT", "b.dna": b"TT", "c.dna": b"G", "readme": b""})


def test_each_input_has_a_folder_and_the_one_reader_gives_them_back(cli, capfd):
    assert export() == ["ACGT", "G", "TT"]
    assert "exported 3 of 3 genes" in (said := capfd.readouterr().err)
    assert "1 gene noted as long: a.dna" in said
    files = read_tree("out/bin")
    assert sorted(files) == [f"{name}/{stem}.bin" for name in ("ids", "is_t") for stem in "abc"]
    assert files["ids/b.bin"] == b"\3\0\0\0\3\0\0\0"
    assert read_table("out/ignored.tsv") == [{"source": "readme", "reason": "no gene"}]
    result = Export(Path("out"))
    tensors = {name: one.tolist() for name, one in result.tensors(result.samples[0]).items()}
    assert tensors == {"ids": [0, 1, 2, 3], "is_t": [False, False, False, True]}
    cli("verify", "out")


def test_only_what_changed_is_converted_again():
    export()
    assert export() == []
    write_tree("data", {"b.dna": b"CC", "d.dna": b"AA", "sub/c.dna": b"GG"})
    Path("out/bin/is_t/a.bin").write_bytes(b"\1\1\1\1")

    assert export() == ["AA", "ACGT", "CC", "GG"]  # c.dna gets a new stem, and is only copied

    export("fresh")
    assert read_tree("out") == read_tree("fresh")
    assert Ledger(Path("out")).is_tallied(None)


def test_an_unusable_sample_fails_or_is_listed():
    write_tree("data", {"z.dna": b"??"})
    with pytest.raises(UserError, match=r"1 of 4 genes cannot be exported(.|\n)*z.dna: not DNA"):
        export()
    assert not Path("out").exists()
    export(skip=True)
    assert read_table("out/rejects.tsv") == [{"source": "z.dna", "reason": "not DNA"}]


def test_every_sample_needs_the_same_inputs():
    write_tree("data", {"z.dna": b"x"})
    with pytest.raises(UserError, match="same inputs"):
        export()


class InMemory(SourceTree):
    def __init__(self, files):
        super().__init__("memory")
        self.files = files

    def list(self):
        return ((name, "file") for name in self.files)

    def open(self, name):
        return io.BytesIO(self.files[name])

    def state(self, name):
        return self.files[name].hex()


class WithCalibration(Describer):
    def write_more(self, draft):
        write_calibration(draft, CalibrationSubset(count=2), is_one_shape=True)


def test_a_source_need_not_be_a_folder():
    tree = InMemory({"a.dna": b"TT", "b.dna": b"TT"})
    export(tree=tree, describer=WithCalibration())
    assert Path("out/calibration/batches/is_t/batch_0000.bin").read_bytes() == b"\1" * 4
    tree.files["b.dna"] = b"AT"
    assert export(tree=tree) == ["AT"]
