import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from sdpose import InputError
from sdpose.io.download import DATASETS, unpack_archive


def make_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def server(rng):
    """Serves two archives on the loopback address, and truncates the first response for the large one."""
    mesh, requests = rng.bytes(300_000), []
    files = {
        "/lmo_base.zip": make_zip({"lmo/camera.json": "{}"}),
        "/lmo_models.zip": make_zip({"models/obj_000001.ply": mesh}),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers["Range"][6:-1]) if httpd.supports_ranges else 0
            requests.append((self.path, start))
            body = files[self.path][start:]
            self.send_response(206 if httpd.supports_ranges else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:200_000] if len(requests) == 2 else body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.mesh, httpd.requests = mesh, requests
        threading.Thread(target=httpd.serve_forever, args=(0.02,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_resumes_after_truncated_response(supports_ranges, server, run_cli, tmp_path):
    server.supports_ranges = supports_ranges
    arguments = "download", "meshes", "--out", tmp_path, "--mirror", f"http://127.0.0.1:{server.server_port}"
    status, _, errors = run_cli(*arguments)
    assert status == 2 and "again to resume" in errors and not (tmp_path / "lmo" / "models").exists()
    assert run_cli(*arguments)[0] == run_cli(*arguments)[0] == 0
    assert (tmp_path / "lmo" / "models" / "obj_000001.ply").read_bytes() == server.mesh
    assert server.requests[2:] == [("/lmo_models.zip", 200_000 * supports_ranges)]


@pytest.mark.parametrize("deleted", ["lmo", "lmo/models", "lmo/models/obj_000001.ply"])
def test_download_fetches_deleted_data_again(deleted, server, run_cli, tmp_path):
    server.supports_ranges = True
    arguments = "download", "meshes", "--out", tmp_path, "--mirror", f"http://127.0.0.1:{server.server_port}"
    assert [run_cli(*arguments)[0] for _ in range(2)] == [2, 0]
    (shutil.rmtree if (tmp_path / deleted).is_dir() else Path.unlink)(tmp_path / deleted)
    assert run_cli(*arguments)[0] == 0
    assert (tmp_path / "lmo" / "models" / "obj_000001.ply").read_bytes() == server.mesh
    assert (tmp_path / "lmo" / "camera.json").exists()


def test_voc2012_is_fetched_from_its_present_host():
    (archive,) = DATASETS["voc2012"]
    assert archive.url == "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"


def test_unpack_archive_never_replaces_existing_file(tmp_path):
    (tmp_path / "a.zip").write_bytes(make_zip({"new": "1", "edited": "2"}))
    (tmp_path / "edited").write_text("by the user")
    with pytest.raises(FileExistsError, match="edited differs"):
        unpack_archive(tmp_path / "a.zip", tmp_path)
    assert not (tmp_path / "new").exists()
    assert unpack_archive(tmp_path / "a.zip", tmp_path, extracted_names={"edited"}) == ["new", "edited"]
    assert [(tmp_path / name).read_text() for name in ("new", "edited")] == ["1", "by the user"]


def test_unpack_archive_leaves_no_file_with_wrong_checksum(tmp_path):
    (tmp_path / "a.zip").write_bytes(make_zip({"file": "original"}).replace(b"original", b"modified"))
    with pytest.raises(InputError, match="corrupt"):
        unpack_archive(tmp_path / "a.zip", tmp_path)
    assert not (tmp_path / "file").exists()


def test_unpack_archive_rejects_zip_member_outside_directory(tmp_path):
    (tmp_path / "a.zip").write_bytes(make_zip({"fine": "", "../outside": ""}))
    with pytest.raises(InputError, match="outside"):
        unpack_archive(tmp_path / "a.zip", tmp_path / "in")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize("member_type", [tarfile.REGTYPE, tarfile.SYMTYPE])
def test_unpack_archive_extracts_tar_files_and_rejects_links(member_type, tmp_path):
    member = tarfile.TarInfo("VOC/a.jpg")
    member.type, member.linkname = member_type, ".."
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(member)
    if member_type == tarfile.SYMTYPE:
        with pytest.raises(InputError, match="outside"):
            unpack_archive(tmp_path / "a.tar", tmp_path / "in")
    else:
        unpack_archive(tmp_path / "a.tar", tmp_path / "in")
    assert (tmp_path / "in" / "VOC" / "a.jpg").exists() == (member_type == tarfile.REGTYPE)
