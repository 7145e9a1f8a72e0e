"""Archives as other tools write them."""

import gzip
import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np
from scipy.io import savemat


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def raw_zip(files, flags=0, method=0, compress=bytes, extra=b"", mode=0):
    """A zip with exactly these name bytes and flags, which zipfile would correct."""
    body = directory = b""
    for name, content in files.items():
        packed = compress(content)
        sizes = (zlib.crc32(content), len(packed), len(content), len(name), len(extra))
        shared = struct.pack("<5H3L2H", 20, flags, method, 0, 33, *sizes)
        place = struct.pack("<3H2L", 0, 0, 0, mode << 16, len(body))
        directory += b"PK\1\2\x14\0" + shared + place + name + extra
        body += b"PK\3\4" + shared + name + extra + packed
    end = struct.pack("<4H2LH", 0, 0, len(files), len(files), len(directory), len(body), 0)
    return body + directory + b"PK\5\6" + end


def tar_bytes(files, **options):
    """A value is a file's bytes, or (type, link target)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", **options) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def devkit(truth):
    """As in the real one, ids are not in wnid order, and ancestors follow the leaves."""
    fields = ["ILSVRC2012_ID", "WNID", "words", "num_children"]
    rows = [(1, "n02119789", "kit fox", 0), (2, "n01440764", "tench", 0)]
    rows += [(3, "n01751748", "sea snake", 0), (4, "n00001740", "entity", 3)]
    meta = io.BytesIO()
    savemat(meta, {"synsets": np.array(rows, [(name, "O") for name in fields])[:, None]})
    files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": truth}
    return gzip.compress(tar_bytes({f"devkit/data/{name}": data for name, data in files.items()}))
