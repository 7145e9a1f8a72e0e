import pytest

from support import annotation_formats as formats


@pytest.fixture
def model(cli, monkeypatch):
    """Writes a flawless model's results, given its class for each of the truth's."""
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed
    photos = formats.photos()
    tensors = formats.exported(cli, photos)

    def write(*labels):
        formats.write_boxes(tensors, photos, labels.__getitem__)
        return photos

    return write
