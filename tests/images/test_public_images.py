import numpy as np

from support.files import read_table


def test_every_public_image_exports(cli, public_data):
    folder = public_data / "images"
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    texts = {name for name in files if name.endswith(("LICENSE", "README"))}

    cli("bin", folder, "out", "--labels", "none")

    rows = read_table("out/samples.tsv")
    assert {row["source"] for row in rows} == files - texts
    assert {row["source"] for row in read_table("out/ignored.tsv")} == texts
    for row in rows:
        tensor = np.fromfile(f"out/bin/{row['bin']}", "<f4").reshape(3, 224, 224)
        assert 0 <= tensor.min() <= tensor.max() <= 1
        if "16-bit" in row["notes"]:
            assert tensor.mean() < 0.9, f"{row['source']} was clipped to white"
    rotated = {row["source"] for row in rows if "exif" in row["notes"]}
    assert {name for name in rotated if name.startswith("exif/")} == {
        f"exif/Landscape_{orientation}.jpg" for orientation in range(2, 9)
    }
