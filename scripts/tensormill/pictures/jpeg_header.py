"""Reading a JPEG's header where it holds nothing that bears on the export but the size.

That is most photos in a dataset, and Pillow would take a tenth as long as decoding them does.
"""

import struct

_FRAME, _SCAN = b"\xff\xc0", b"\xff\xda"  # the frame is a baseline one
# Marker -> how its content starts, and its least length. Pillow refuses shorter ones.
_HARMLESS = {
    b"\xff\xe0": (b"JFIF\0", 16),
    b"\xff\xe2": (b"ICC_PROFILE\0", 16),
    b"\xff\xfe": (b"", 2),  # a comment
    b"\xff\xdb": (b"", 2),  # quantisation tables
    b"\xff\xc4": (b"", 2),  # Huffman tables
    b"\xff\xdd": (b"", 4),  # the restart interval
}
_SEGMENT, _FRAME_FIELDS = struct.Struct(">2sH"), struct.Struct(">BHHB")


def bare_header(data: bytes) -> tuple[tuple[int, int], int] | None:
    """The height and width, and where the scan's data starts. None for any other header.

    Whether the tables are sound is left to the decoder.
    """
    place, size = 2, None
    while place + _SEGMENT.size + _FRAME_FIELDS.size <= len(data):
        marker, length = _SEGMENT.unpack_from(data, place)
        content, place = place + _SEGMENT.size, place + len(marker) + length
        if marker == _SCAN:
            return (size, place) if size and place < len(data) else None
        if marker == _FRAME and not size:
            bits, height, width, channels = _FRAME_FIELDS.unpack_from(data, content)
            if bits != 8 or channels not in (1, 3) or not height * width:
                return None
            size = height, width
            continue
        kind = _HARMLESS.get(marker)
        if not kind or length < kind[1] or not data.startswith(kind[0], content):
            return None
    return None
