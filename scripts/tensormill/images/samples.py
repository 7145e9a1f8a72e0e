"""Which files of a source are images."""

from tensormill.exports.kind import SampleKind
from tensormill.image_io.formats import HEAD_BYTES, image_suffix, starts_like_image
from tensormill.sources.tree import SourceTree


def _why_ignored(tree: SourceTree, name: str) -> str | None:
    """A damaged `x.jpg` is a sample, and so is a JPEG called `x`."""
    if image_suffix(name):
        return None
    try:
        with tree.open(name) as file:
            return None if starts_like_image(file.read(HEAD_BYTES)) else "not an image"
    except FileNotFoundError:
        return "not a file"


IMAGES = SampleKind("images", "image", "JPEG, PNG, BMP, WebP or TIFF", _why_ignored)
