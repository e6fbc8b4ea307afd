"""Downloads, against a server on the loopback address."""

import hashlib
import http.server
import io
import os
import runpy
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from ppdet_yolo import InputError, load_config
from ppdet_yolo.cli import download as script
from ppdet_yolo.data.splits import training_data
from ppdet_yolo.weights.download import download, extract, file_name
from tests.helpers import ROOT, succeed, write, write_image
from tests.sets import BOXES, coco_text, xml_text


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            if self.path[1:] not in site.files:
                return self.send_error(404)
            content, start = site.files[self.path[1:]], 0
            tag = hashlib.md5(content).hexdigest()
            if site.ranges and self.headers["Range"] and self.headers["If-Range"] == tag:
                start = int(self.headers["Range"][6:-1])
            self.send_response(206 if start else 200)
            self.send_header("ETag", tag)
            self.send_header("Content-Length", len(content) - start + ("short" in self.path))
            self.end_headers()
            body = content[start:][: site.cuts.pop(0) if site.cuts else None]
            site.sent += len(body)
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("ppdet_yolo.weights.download._PAUSE", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.files, site.requests, site.url = {}, [], f"http://127.0.0.1:{site.server_port}"
        site.ranges, site.cuts, site.sent = False, [], 0
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


def packed(name, members):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for member, content in members.items():
                info = tarfile.TarInfo(member)
                info.size = len(content or b"")
                if content is None:
                    info.type, info.linkname = tarfile.SYMTYPE, ".."
                archive.addfile(info, io.BytesIO(content or b""))
    return buffer.getvalue()


def voc_year(year, split, stem, jpeg):
    return {
        f"VOCdevkit/{year}/JPEGImages/{stem}.jpg": jpeg,
        f"VOCdevkit/{year}/Annotations/{stem}.xml": xml_text(stem, BOXES[stem]).encode(),
        f"VOCdevkit/{year}/ImageSets/Main/{split}.txt": stem.encode(),
    }


@pytest.mark.parametrize("name", ["coco", "voc"])
def test_a_download_script_gives_what_its_config_reads(name, server, monkeypatch):
    jpeg = write_image(Path("a.jpg")).read_bytes()
    notes = {
        f"annotations/instances_{s}2017.json": coco_text({k: BOXES[k] for k in stems})
        for s, stems in (("train", "ab"), ("val", "c"))
    }
    contents = {
        "coco": [
            notes,
            {"val2017/c.jpg": jpeg},
            {"train2017/a.jpg": jpeg, "train2017/b.jpg": jpeg},
        ],
        "voc": [
            voc_year("VOC2007", "trainval", "a", jpeg),
            voc_year("VOC2007", "test", "c", jpeg),
            voc_year("VOC2012", "trainval", "b", jpeg),
        ],
    }[name]
    module = runpy.run_path(str(ROOT / f"dataset/{name}/download_{name}.py"))
    server.files = {
        file_name(url): packed(url, members)
        for url, members in zip(module["ARCHIVES"], contents, strict=True)
    }
    archives = {
        url: hashlib.md5(server.files[file_name(url)]).hexdigest() for url in module["ARCHIVES"]
    }
    monkeypatch.setattr(sys, "argv", ["download", "--mirror", server.url])
    for _ in range(2):
        assert script.main(archives, Path("dataset", name), module.get("write_lists")) == 0
    data = training_data(load_config(f"yolov3_darknet_{name}"))
    assert (len(data.train), len(data.val), len(server.requests)) == (2, 1, 3)


@pytest.mark.parametrize(
    ("name", "message"), [("short", "ended after 3 of 4"), ("whole", "checksum"), ("absent", "404")]
)
def test_a_failed_download_leaves_nothing(server, name, message):
    server.files = {"short": b"abc", "whole": b"abc"}
    with pytest.raises(InputError, match=message):
        download(f"{server.url}/{name}", Path("file"), md5="0")
    assert not [name for name in os.listdir() if not name.startswith(".")]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_continues_where_it_broke_off(server, ranges):
    server.files, server.ranges, server.cuts = {"a": bytes(range(250))}, ranges, [100, 50, 0]
    assert download(f"{server.url}/a", Path("file")).read_bytes() == server.files["a"]
    assert server.sent == (250 if ranges else 400)


def test_a_later_call_continues_unless_the_file_has_changed(server):
    for later, sent in (b"a" * 99, 99), (b"b" * 99, 139):
        server.files, server.cuts, server.sent = {"a": b"a" * 99}, [40, 0, 0, 0], 0
        server.ranges = True
        with pytest.raises(InputError, match="save it as"):
            download(f"{server.url}/a", Path(str(sent)))
        server.files = {"a": later}
        assert (
            download(f"{server.url}/a", Path(str(sent))).read_bytes() == later
            and server.sent == sent
        )


@pytest.mark.parametrize(
    ("name", "member", "content"),
    [("a.zip", "../out", b"x"), ("a.tar", "../../out", b"x"), ("a.tar", "link", None)],
)
def test_an_archive_cannot_write_outside_its_folder(name, member, content):
    archive = write(Path("folder", name), packed(name, {"fine": b"x", member: content}))
    with pytest.raises(InputError, match="outside the folder"):
        extract(archive, Path("folder"))
    assert sorted(Path().rglob("*")) == [Path("folder"), archive]


def test_pretrained_weights_from_a_url_are_fetched_once(server, tiny, trained, monkeypatch):
    monkeypatch.setattr("ppdet_yolo.weights.download.cache_folder", lambda: Path("cache"))
    server.files = {"w.pdparams": (trained / "model_final.pdparams").read_bytes()}
    for _ in range(2):
        assert "backbone 25/25" in succeed(
            "train", "-c", tiny, "-o", "epoch=1", f"pretrain_weights={server.url}/w.pdparams"
        )
    assert len(server.requests) == 1
