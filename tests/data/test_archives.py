import io
import tarfile
import zipfile

import pytest

from oncoflow.data.sources.archives import unpack
from oncoflow.data.sources.tree import walk
from oncoflow.errors import OncoflowError


def zipped(path, files):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path.with_suffix(".zip")


def tarred(path, files):
    with tarfile.open(path.with_suffix(".tgz"), "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path.with_suffix(".tgz")


@pytest.fixture(params=[zipped, tarred])
def pack(request, tmp_path):
    return lambda files: request.param(tmp_path / "data", files)


def test_litter_is_ignored(pack):
    archive = pack({"./a/1.png": b"1", "__MACOSX/a/._1.png": b"", "a/.DS_Store": b"", "a\\2.png": b"2"})
    assert {name: path.read_bytes() for name, path in walk(unpack(archive, 100)).items()} == {
        "a/1.png": b"1",
        "a/2.png": b"2",
    }


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "/tmp/out.png", "..\\out.png", "C:\\out.png"])
def test_nothing_is_written_outside(pack, name):
    with pytest.raises(OncoflowError, match="leads outside"):
        unpack(pack({name: b"x"}), 100)


def test_links_are_not_made(tmp_path):
    folder = unpack(tarred(tmp_path / "data", {"link": str(tmp_path), "link/file": b"x"}), 100)
    assert not (tmp_path / "file").exists()
    assert not (folder / "link").is_symlink()


def test_expansion_is_limited(pack):
    with pytest.raises(OncoflowError, match="expands past a limit"):
        unpack(pack({"a": bytes(600), "b": bytes(600)}), 1000)


def test_a_cut_archive_is_named_as_damaged(pack):
    archive = pack({"a": bytes(range(256)) * 99})
    archive.write_bytes(archive.read_bytes()[:-120])
    with pytest.raises(OncoflowError, match="damaged"):
        unpack(archive, 10**6)
