import platform

from support.files import jpegs, write_tree


def test_an_export_never_mixes_tensors_from_two_kinds_of_processor(cli, monkeypatch):
    def export():
        return cli("bin", "data", "out", "--recipe", "ppocr-rec", "--jobs", 1)

    write_tree("data", jpegs("a.jpg", "b.jpg"))
    export()
    assert "2 tensors kept" in export()
    monkeypatch.setattr(platform, "machine", lambda: "another")
    assert "kept" not in export()
