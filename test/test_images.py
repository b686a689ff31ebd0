"""ViT on files of every kind in test/fixtures/images, against transformers and Pillow."""

import random
import struct
import zlib
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, needs_gpu, run, run_jsonl
from expected import expected, flat, marked, variant
from weight_files import convert

IMAGES = FIXTURES / "images"
VIT = FIXTURES / "vit"
PROCESSOR = "preprocessor_config.json"
JPEG, PNG = ((IMAGES / name).read_bytes() for name in ("large.jpg", "colour.png"))


def check(command: str, model: Path, cases: list[Any], *options: object) -> list[Any]:
    paths = [IMAGES / case["file"] for case in cases]
    records = run_jsonl(command, "-m", model, "--dtype", "fp32", *options, *paths)
    key = "vector" if command == "embed" else "logits"
    for record, case in zip(records, cases, strict=True):
        assert record[key] == pytest.approx(case[key], abs=1e-4), case["file"]
    return records


@pytest.mark.parametrize("name", [marked(True, "vit"), marked(True, "vit-64")])
def test_every_kind_of_file_gives_transformers_vector(name: str) -> None:
    check("embed", FIXTURES / name, expected(name)["images"])


@pytest.mark.parametrize("suffix", ["pb", "h5"])
def test_labels_through_convert(suffix: str, tmp_path: Path) -> None:
    convert(VIT, tmp_path / f"vit.{suffix}")
    cases = expected("vit")["images"]
    for record, case in zip(check("classify", tmp_path / f"vit.{suffix}", cases), cases):
        best = case["logits"].index(max(case["logits"]))
        assert record["label"] == ["cat", "dog", "tabby, cat"][best]


def test_many_images_from_a_list_take_several_passes(tmp_path: Path) -> None:
    cases = expected("vit")["images"] * 6
    (tmp_path / "list").write_text("".join(f"{IMAGES / case['file']}\n" for case in cases))
    records = run_jsonl("embed", "-m", VIT, "--dtype", "fp32", "-i", tmp_path / "list")
    wanted = flat([case["vector"] for case in cases])
    assert flat([record["vector"] for record in records]) == pytest.approx(wanted, abs=1e-4)


@needs_gpu
@pytest.mark.parametrize("dtype", [marked(True, "fp16"), marked(True, "bf16")])
def test_half_precision(dtype: str) -> None:
    wanted = expected("vit-64")
    paths = [IMAGES / case["file"] for case in wanted["images"]]
    records = run_jsonl("embed", "-m", FIXTURES / "vit-64", "--dtype", dtype, *paths)
    for record, case in zip(records, wanted["images"], strict=True):
        assert record["vector"] == pytest.approx(
            case["vector"], abs=2 * wanted["half_error"][dtype]
        )


def test_raw_shows_what_lies_under_transparent_pixels() -> None:
    check("embed", VIT, expected("vit")["raw"], "--raw")


@pytest.mark.parametrize("case", expected("vit")["processors"])
def test_the_processor_s_settings(case: Any, tmp_path: Path) -> None:
    convert(variant("vit", tmp_path / "vit", {PROCESSOR: case["changes"]}), tmp_path / "vit.pb")
    check("embed", tmp_path / "vit.pb", case["images"])


def test_options_replace_the_mean_and_deviation(tmp_path: Path) -> None:
    case = expected("vit")["processors"][0]
    changes = dict(case["changes"])
    mean, std = (",".join(map(str, changes.pop(key))) for key in ("image_mean", "image_std"))
    model = variant("vit", tmp_path, {PROCESSOR: changes})
    check("embed", model, case["images"], "--image-mean", mean, "--image-std", std)
    for wrong in ("0", "1,2", "1,2,3,4", "1,x,3", "1,"):
        assert "--image-std takes" in run("embed", "-m", VIT, "--image-std", wrong, status=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, f"{PROCESSOR} is missing"),
        ({"resample": 0}, "resample = 0"),
        ({"size": 32}, "12 x 10 pixels"),
        ({"size": {"shortest_edge": 10}}, "12 x 10 pixels"),
        (
            {"size": 8, "do_center_crop": True, "crop_size": {"height": 10, "width": 12}},
            "less than",
        ),
        ({"image_mean": [0.5]}, "image_mean"),
        ({"image_std": 0}, "deviation"),
        ({"image_processor_type": "CLIPImageProcessor"}, "CLIPImageProcessor"),
    ],
)
def test_a_processor_that_cannot_be_followed_is_refused(
    change: Any, message: str, tmp_path: Path
) -> None:
    model = variant("vit", tmp_path, {PROCESSOR: change})
    assert message in run("embed", "-m", model, IMAGES / "dot.png", status=1).stderr


@pytest.mark.parametrize("name", ["large.jpg", "colour.png"])
def test_an_image_is_neither_read_as_a_list_nor_overwritten(name: str, tmp_path: Path) -> None:
    path, content = tmp_path / name, (IMAGES / name).read_bytes()
    path.write_bytes(content)
    for done in (
        run("classify", "-m", VIT, "-i", path, status=2),
        run("classify", "-m", VIT, stdin=content, status=2),
    ):
        assert "is an image, not lines" in done.stderr
        assert not done.stdout
    run("classify", "-m", VIT, "-o", path, IMAGES / "dot.png", status=2)
    assert path.read_bytes() == content


def png_of_size(width: int, height: int) -> bytes:
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def jpeg_of_size(width: int, height: int) -> bytes:
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", height, width) + JPEG[at + 4 :]


def test_a_bad_image_fails_its_own_line(tmp_path: Path) -> None:
    progressive = (IMAGES / "progressive.jpg").read_bytes()
    files = [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a JPEG or PNG"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "WebP"),
        (JPEG[:-300], "cannot decode this JPEG"),
        (progressive[: progressive.rindex(b"\xff\xda")], "cannot decode this JPEG"),
        (PNG[:-40], "cut off"),
        (PNG[:99] + bytes([PNG[99] ^ 1]) + PNG[100:], "cannot decode this PNG"),
        (png_of_size(60000, 60000), "60000 x 60000 pixels are too many"),
        (png_of_size(70000, 1), "too many"),
        (jpeg_of_size(60000, 60000), "60000 x 60000 pixels are too many"),
        (JPEG[:-2], ""),  # lacks only its end marker
        (JPEG + b"a motion photo's video", ""),
    ]
    paths = [tmp_path / f"{i}.jpg" for i in range(len(files))]
    for path, (content, _) in zip(paths, files, strict=True):
        path.write_bytes(content)
    files.append((b"", "No such file"))
    paths.append(tmp_path / "absent.png")
    records = run_jsonl("embed", "-m", VIT, "--dtype", "fp32", *paths, status=3)
    (whole,) = (case for case in expected("vit")["images"] if case["file"] == "large.jpg")
    for record, path, (_, message) in zip(records, paths, files, strict=True):
        if message:
            assert message in record["error"]
            assert record["error"].count(path.name) == 1
        else:
            assert record["vector"] == pytest.approx(whole["vector"], abs=1e-4)


def test_files_with_changed_bytes_each_get_an_answer(tmp_path: Path) -> None:
    draw, sources = random.Random(0), sorted(IMAGES.iterdir())
    for i in range(300):
        content = bytearray(draw.choice(sources).read_bytes())
        for _ in range(draw.randrange(1, 4)):
            content[draw.randrange(min(len(content), draw.choice([80, 9999])))] = draw.randrange(
                256
            )
        (tmp_path / f"{i:03}").write_bytes(content)
    records = run_jsonl("embed", "-m", VIT, *sorted(tmp_path.iterdir()), status=3)
    assert [len({"vector", "error"} & set(record)) for record in records] == [1] * 300
