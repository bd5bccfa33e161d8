"""Past each limit in docs/data.md, a command stops with a message, inside a cap on its memory and CPU time."""

import io
import os
import resource
import struct
import subprocess
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.fuzz.test_sheets import PARTS
from tests.support import command_line, dicom, encoded

pytestmark = pytest.mark.slow

CAPS = {resource.RLIMIT_DATA: 1500 * 2**20, resource.RLIMIT_CPU: 40}
HEADER = b"path,label\n"


def sparse(size):
    def write(path):
        path.touch()
        os.truncate(path, size)

    return write


def text(content):
    return lambda path: path.write_bytes(content())


def huge_png():
    data = bytearray(encoded(np.zeros((8, 8), np.uint8)))
    data[16:24] = struct.pack(">II", 10_000, 10_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def many_pages():
    page = Image.new("L", (40, 40))
    return encoded(page, "TIFF", save_all=True, append_images=[page] * 300)


def zipped_zeros(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("benign/a.png", "w") as entry:
        for _ in range(300):
            entry.write(bytes(2**20))


def many_entries(path):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(".litter"))
    path.write_bytes(zlib.compress(buffer.getvalue()[:512] * 500_001, 6, wbits=31))


def wide_rows(path):
    """A workbook whose rows each name one cell, in the last column."""
    rows = b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (number, number) for number in range(9, 50_000))
    sheet = PARTS["xl/worksheets/sheet1.xml"].replace(b"</sheetData>", rows + b"</sheetData>")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (PARTS | {"xl/worksheets/sheet1.xml": sheet}).items():
            archive.writestr(name, content)


def aliases():
    return b"a0: &a0 [x, x]\n" + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d, " % n * 9) for n in range(15))


STUDIES = {
    "large.yaml": (sparse(10 * 2**30), "above 256 KiB"),
    "deep.yaml": (text(lambda: b"[" * 200_000), "nests deeper than 20"),
    "aliases.yaml": (text(aliases), "over 20,000 values"),
    "circle.yaml": (text(lambda: b"extends: circle.yaml"), "circle"),
}
DATA = {
    "large.csv": (sparse(10 * 2**30), "above 256 MiB"),
    "long.csv": (text(lambda: HEADER + b"a.png,benign\n" * 15_000_000), "1,000,000 rows"),
    "wide.csv": (text(lambda: HEADER + b"," * 250_000_000), "1,000,000 characters in a row"),
    "blank.csv": (text(lambda: HEADER + b"\n" * 250_000_000), "1,000,000 rows"),
    "wide.xlsx": (wide_rows, "30,000,000 cells"),
    "zeros.zip": (zipped_zeros, "200 times its own size"),
    "entries.tar.gz": (many_entries, "20,000 entries"),
}
IMAGES = {
    "large.png": (sparse(10 * 2**30), "above 512 MiB"),
    "pixels.png": (text(huge_png), "50,000,000 pixels"),
    "pixels.dcm": (text(lambda: dicom(np.zeros((8, 8), np.uint8), Rows=60_000, Columns=60_000)), "50,000,000 pixels"),
    "frames.dcm": (text(lambda: dicom(np.zeros((8, 8), np.uint8), NumberOfFrames=10**9)), "1000000000 frames"),
    "pages.tif": (text(many_pages), "301 frames"),
}


def capped(*arguments):
    def cap():
        for kind, limit in CAPS.items():
            resource.setrlimit(kind, (limit, limit))

    # Each thread's stack and buffers count as data, and their number follows the machine's cores.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command_line(*arguments, fresh=True), capture_output=True, text=True, preexec_fn=cap, env=environment
    )
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", STUDIES | DATA)
def test_studies_and_data(tmp_path, name):
    write, message = (STUDIES | DATA)[name]
    write(path := tmp_path / name)
    output = capped("inspect", *([path] if name in STUDIES else ["demo", "--data", path]), "--out", tmp_path / "out")
    path.unlink()
    assert message in output
    assert not (tmp_path / "out").exists()


def test_images(run, tmp_path):
    for name, (write, _) in IMAGES.items():
        write(tmp_path / name)
    lines = capped("predict", run.model, "--json", *(tmp_path / name for name in IMAGES)).splitlines()
    for (_, message), line in zip(IMAGES.values(), lines[: len(IMAGES)], strict=True):
        assert '"refused"' in line
        assert message in line
