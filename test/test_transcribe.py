"""xfrun transcribe with a tiny random Whisper, whose windows are 2 seconds."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import recordings
from conftest import DEVICE, FIXTURES, command, fill_disk, is_sanitized, run, run_jsonl
from recordings import noise, syllables, write_sound, write_wav

MODEL = FIXTURES / "whisper"
KNOWN = json.loads((MODEL / "answers.json").read_text())
TRANSCRIBE = ["transcribe", "-m", MODEL, "--dtype", "fp32"]
RAW = [*TRANSCRIBE, "--raw"]
TEXTS = [answer["text"] for answer in KNOWN["answers"][""]]


@pytest.fixture(scope="module")
def clips(tmp_path_factory) -> list[Path]:
    folder = tmp_path_factory.mktemp("clips")
    return [
        write_wav(folder / f"{seed}.wav", syllables(seconds, seed))
        for seed, seconds in enumerate(KNOWN["seconds"])
    ]


def changed_model(folder: Path, **changes) -> Path:
    """A copy whose generation_config.json has these keys, or lacks those that are None."""
    shutil.copytree(MODEL, folder)
    settings = json.loads((MODEL / "generation_config.json").read_text()) | changes
    kept = {key: value for key, value in settings.items() if value is not None}
    (folder / "generation_config.json").write_text(json.dumps(kept))
    return folder


@pytest.mark.device
@pytest.mark.parametrize("flags", KNOWN["answers"])
def test_raw_gives_transformers_answers(flags, clips):
    records = run_jsonl(*RAW, *flags.split(), *clips)
    for record, answer, seconds in zip(
        records, KNOWN["answers"][flags], KNOWN["seconds"], strict=True
    ):
        # transformers also times words in windows of nothing but padding, over no frames.
        keys = [key for key in answer if key != "words" or seconds >= 2]
        assert {key: record[key] for key in keys} == {key: answer[key] for key in keys}
        assert record["duration"] == seconds


@pytest.mark.device
@pytest.mark.parametrize("draft", ["ngram", MODEL], ids=["ngram", "itself"])
def test_drafts_change_nothing(draft, clips):
    words = [*TRANSCRIBE, "--beam", 1, "--timestamps", "segment"]
    words += ["--format", "jsonl", *clips]
    drafted = run(*words, "--draft", draft, "--draft-tokens", 3, "-v")
    assert drafted.stdout == run(*words).stdout
    assert re.search(r"[1-9]\d* of \d+ drafts accepted", drafted.stderr)


@pytest.mark.device
@pytest.mark.parametrize("dtype", ["fp16", "bf16"] if DEVICE != "cpu" else ["fp32"])
def test_the_batch_changes_nothing(dtype, clips):
    words = ["transcribe", "-m", MODEL, "--dtype", dtype, "--timestamps", "word"]
    together = run_jsonl(*words, *clips)
    alone = run_jsonl(*words, "--batch", 1, *clips[::-1])[::-1]
    assert [each | {"line": 0} for each in together] == [each | {"line": 0} for each in alone]
    assert all(each["words"] for each in together)


@pytest.mark.device
@pytest.mark.skipif(DEVICE == "cpu", reason="it is for the card's kernels at a real size")
@pytest.mark.parametrize("options", ["--beam 1", "--beam 5", "--quantize int8", "--quantize fp8"])
def test_the_batch_turns_no_near_tie(options, tmp_path):
    """Random weights write little else."""
    shape = ["--shape", "whisper-turbo:2", "--out-len", 100, "--warmup", 0, "--repeat", 1]
    run("bench", *shape, *options.split(), "--batch", "1,3,20", "--outputs", tmp_path / "ids")
    rows = [json.loads(line) for line in (tmp_path / "ids").read_text().splitlines()]
    one, three, twenty = ([row["ids"] for row in rows if row["batch"] == n] for n in (1, 3, 20))
    assert (one, three) == (twenty[:1], twenty[:3])
    assert len(set(one[0])) > 20


def test_converted_and_8_bit_weights(clips, tmp_path):
    flags = "--from en --timestamps word"
    for name in ("model.pb", "model.h5"):
        run("convert", "-m", MODEL, "-o", tmp_path / name)
        [record] = run_jsonl("transcribe", "-m", tmp_path / name, "--raw", *flags.split(), clips[3])
        assert record["words"] == KNOWN["answers"][flags][3]["words"]
    run("convert", "-m", MODEL, "-o", tmp_path / "small.pb", "--quantize", "int8")
    stored = run_jsonl("transcribe", "-m", tmp_path / "small.pb", "--raw", *clips[:3])
    assert stored == run_jsonl("transcribe", "-m", MODEL, "--quantize", "int8", "--raw", *clips[:3])
    assert [each["ids"][0] for each in stored] == [
        each["ids"][0] for each in KNOWN["answers"][""][:3]
    ]


def test_a_list_has_keys_paths_and_failures(clips, tmp_path):
    shutil.copy(clips[0], tmp_path / "my talk.wav")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "cut.wav").write_bytes(clips[2].read_bytes()[:9000])
    (tmp_path / "notes.wav").write_text("These are notes, and no recording.\n")
    (tmp_path / "film.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(200))
    lines = ["my talk.wav", f"b\t{clips[1]}", "", 'c "my talk.wav"', "empty.wav", "d cut.wav"]
    lines += ["notes.wav", "film.m4a", "e missing.wav", "f touch made.txt |", str(tmp_path)]
    (tmp_path / "list.txt").write_text("\ufeff" + "\r\n".join(lines))
    done = run(*RAW, "-i", tmp_path / "list.txt", status=3)
    good = [TEXTS[0], f"b {TEXTS[1]}", "", f"c {TEXTS[0]}"]
    assert done.stdout.split("\n") == [*good, "", "d", "", "", "e", "f", "", ""]
    causes = ["empty.wav: the file is empty", "cut.wav: the file is cut off", "not audio"]
    causes += [r"M4A.*ffmpeg -i \S+/film.m4a", "missing.wav: no such file", "runs none", "folder"]
    for number, cause in enumerate(causes, 5):
        assert re.search(f"line {number}: .*{cause}", done.stderr)
    assert "11 recordings" in done.stderr


def test_records_name_files_and_settings(clips, tmp_path):
    records = [{"key": "a", "wav": str(clips[1]), "txt": "x"}, {"path": str(clips[1]), "beam": 3}]
    records += [{"id": 7, "path": str(clips[4]), "from": "German", "to": "en"}, {"text": "x"}]
    (tmp_path / "list.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    plain, beams, german, bad = run_jsonl(*RAW, "-i", tmp_path / "list.jsonl", status=3)
    assert (plain["id"], plain["text"]) == ("a", TEXTS[1])
    assert beams["ids"] == KNOWN["answers"]["--beam 3"][1]["ids"]
    assert german["ids"] == KNOWN["answers"]["--from de --to en --timestamps segment"][4]["ids"]
    assert '"path"' in bad["error"]


def test_a_record_may_choose_a_part_of_a_file(clips, tmp_path):
    one, two = KNOWN["seconds"][:2]
    both = str(write_wav(tmp_path / "both.wav", syllables(one, 0) + syllables(two, 1)))
    records = [
        {"audio_filepath": both, "offset": 0, "duration": one},
        {"audio_filepath": both, "offset": one, "duration": two + 5},
        {"audio_filepath": both, "offset": one, "duration": None},
        {"wav": both, "start": 0, "end": one},
        {"wav": both, "start": one, "end": -1},
        {"audio_filepath": str(clips[1]), "duration": 0.1},
        {"path": str(clips[1]), "start": 0.2, "offset": 0.2},
    ]
    lines = "".join(json.dumps(each) + "\n" for each in records)
    results = run_jsonl(*RAW, "--input-format", "jsonl", stdin=lines)
    heard = [(result["text"], result["duration"]) for result in results]
    assert heard == [(TEXTS[i], KNOWN["seconds"][i]) for i in (0, 1, 1, 0, 1, 1, 1)]
    first = run(*RAW, "--input-format", "jsonl", stdin=json.dumps(records[0]))
    assert "ignored" not in first.stderr


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"start": 99}, "ends before 99 seconds"),
        ({"start": 1e300}, "ends before 1e+300 seconds"),
        ({"start": 0.3, "end": 0.2}, "no part from 0.3 to 0.2 seconds"),
        ({"start": -1}, '"start" is below 0'),
        ({"start": 0, "end": "0:02"}, '"end" must be a number of seconds'),
    ],
)
def test_a_part_that_does_not_exist_fails(part, cause, clips):
    record = json.dumps({"wav": str(clips[0])} | part)
    assert cause in run_jsonl(*RAW, "--input-format", "jsonl", stdin=record, status=3)[0]["error"]


def test_a_recording_without_an_extension_is_no_list_and_no_output(clips, tmp_path):
    talk = Path(shutil.copy(clips[0], tmp_path / "talk"))
    assert "looks like a recording" in run(*RAW, "-i", talk, status=2).stderr
    piped = f"{clips[1]}\n" * 9 + f"{talk}\n"
    assert "never overwritten" in run(*RAW, "-o", talk, stdin=piped, status=2).stderr
    assert talk.read_bytes() == clips[0].read_bytes()


def test_a_list_is_resumed_and_sharded(clips, tmp_path):
    names = [shutil.copy(clip, tmp_path) for clip in clips]
    (tmp_path / "wav.scp").write_text("".join(f"k{i} {i}.wav\n" for i in range(len(clips))))
    whole = "".join(f"k{i} {text}".strip() + "\n" for i, text in enumerate(TEXTS))
    words = [*RAW, "-i", tmp_path / "wav.scp"]
    assert "".join(run(*words, "--shard", f"{k}/2").stdout for k in (1, 2)) == whole
    assert "never overwritten" in run(*words, "-o", link(names[1], tmp_path), status=2).stderr
    words += ["-o", tmp_path / "out.txt"]
    run(*words)
    assert "already finished" in run(*words, "--resume").stderr
    write_wav(Path(names[0]), syllables(0.5, 9))
    assert "the input" in run(*words, "--resume", status=1).stderr


def link(path: str, folder: Path) -> Path:
    (folder / "link.txt").symlink_to(path)
    return folder / "link.txt"


def test_an_interrupted_list_goes_on(clips, tmp_path):
    (tmp_path / "list.txt").write_text(f"{clips[1]}\n" * 60)
    words = [*RAW, "-i", tmp_path / "list.txt", "-o", tmp_path / "out.jsonl"]
    fill_disk(words, 4000)
    assert "resuming" in run(*words, "--resume").stderr
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(each["line"], each["text"]) for each in records] == [
        (i + 1, TEXTS[1]) for i in range(60)
    ]


def test_standard_input_is_audio_or_a_list(clips, tmp_path):
    flac = write_sound(tmp_path / "a.flac", syllables(5.1, 4), recordings.FLAC | recordings.PCM_24)
    assert run(*RAW, "-", stdin=clips[4].read_bytes()).stdout == TEXTS[4] + "\n"
    assert run(*RAW, stdin=flac.read_bytes()).stdout == TEXTS[4] + "\n"
    assert run(*RAW, stdin=f"{clips[0]}\n").stdout == TEXTS[0] + "\n"


def test_subtitles(clips, tmp_path):
    flags = "--from de --to en --timestamps segment"
    segments = KNOWN["answers"][flags][5]["segments"]
    srt, vtt = "", "WEBVTT\n\n"
    for number, each in enumerate(segments, 1):
        times = f"00:00:{each['start']:06.3f} --> 00:00:{each['end']:06.3f}"
        srt += f"{number}\n{times.replace('.', ',')}\n{each['text']}\n\n"
        vtt += f"{times}\n{each['text']}\n\n"
    run(*RAW, *flags.split()[:4], clips[5], "-o", tmp_path / "talk.srt")
    assert (tmp_path / "talk.srt").read_text() == srt
    assert run(*RAW, *flags.split()[:4], clips[5], "--format", "vtt").stdout == vtt


def test_silence_and_noise_give_nothing(tmp_path):
    sounds = [[0] * 80000, [0] * 10, noise(3, 30), noise(3, 8000), noise(5, 3000, 0.98)]
    files = [write_wav(tmp_path / f"{i}.wav", sound) for i, sound in enumerate(sounds)]
    for record in run_jsonl(*TRANSCRIBE, "--timestamps", "word", *files):
        assert (record["text"], record["language"], record["words"]) == ("", None, [])
    assert all(record["ids"] for record in run_jsonl(*RAW, "--min-tokens", 1, *files))


def test_channels_that_cancel_are_heard_and_others_are_averaged(tmp_path):
    voice, other = ([0] * 800 + [2 * (x // 2) for x in syllables(1.5, seed)] for seed in (1, 2))

    def hear(left: list[int], right: list[int], *flags: str) -> tuple[str, list[int]]:
        pairs = (x for pair in zip(left, right, strict=True) for x in pair)
        [record] = run_jsonl(*TRANSCRIBE, *flags, write_wav(tmp_path / "two.wav", pairs, 2))
        return record["text"], record["ids"]

    inverted, silence = [-x for x in voice], [0] * len(voice)
    assert hear(voice, inverted) == hear(voice, voice) != hear(silence, silence)
    assert hear(voice, inverted, "--raw") == hear(silence, silence, "--raw")
    for second in other, silence:
        mean = [(a + b) // 2 for a, b in zip(voice, second, strict=True)]
        assert hear(voice, second) == hear(mean, mean)


def test_a_phrase_for_clatter_is_left_out(clips, tmp_path):
    """As turbo does, this model writes for any sound."""
    clatter = [round(x * 0.995 ** (i % 4000)) for i, x in enumerate(noise(1.9, 6000))]
    files = write_wav(tmp_path / "clatter.wav", clatter), clips[1]
    dropped, kept = run_jsonl(*TRANSCRIBE, "--min-tokens", 6, "--max-tokens", 6, *files)
    assert dropped["text"] == "" and "no voice was found" in dropped["warnings"][0]
    assert kept["text"] and "warnings" not in kept


def test_times_stay_in_order_and_within_the_recording(tmp_path):
    """Whatever a random model writes, which is anything."""
    files = [
        write_wav(tmp_path / f"{i}.wav", [0] * 70000 * (i % 2) + syllables(0.7 + i, i))
        for i in range(5)
    ]
    for i, record in enumerate(run_jsonl(*TRANSCRIBE, "--timestamps", "segment", *files)):
        times = [each[key] for each in record["segments"] for key in ("start", "end")]
        assert times == sorted(times)
        assert 3.3 * (i % 2) <= times[0] and times[-1] <= record["duration"]


def test_a_loop_is_tried_again_and_reported(clips, tmp_path):
    looping = changed_model(tmp_path / "model", sequence_bias=[[[27], 100]])
    words = ["transcribe", "-m", looping, clips[2]]
    assert run(*words, "--raw").stdout.count("a") > 30
    done = run(*words)
    assert 1 <= done.stdout.count("a") <= 4
    assert "line 1: from 0.0 to 2.0 s, the model kept repeating itself" in done.stderr


def test_what_a_checkpoint_was_tuned_for(clips, tmp_path):
    answer = KNOWN["answers"]["--from de --to en --timestamps segment"][3]
    forms = [
        {"language": "german", "task": "translate"},
        {"forced_decoder_ids": [[1, 57], [2, 58]]},
    ]
    for i, changes in enumerate(forms):
        model = changed_model(tmp_path / str(i), **changes)
        assert run_jsonl("transcribe", "-m", model, "--raw", clips[3])[0]["ids"] == answer["ids"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--from", "fr", "a.wav"], "it has en zh de"),
        (["--to", "de", "a.wav"], "--to takes only en"),
        (["--timestamps", "word", "a.wav"], "needs --format jsonl"),
        (["--format", "srt", "a.wav", "b.wav"], "one recording"),
        (["-i", "a.mp3"], "give a.mp3 as an argument"),
        (["a.wav", "-o", "b.wav"], "the output is text"),
        (["-o", "a.CAF", "b.CAF"], "the output is text"),
        (["--prefix", "<|de|>", "a.wav"], "special tokens"),
        (["-m", FIXTURES / "t5", "a.wav"], "not a speech model"),
    ],
)
def test_wrong_usage(words, message):
    model = [] if "-m" in words else ["-m", MODEL]
    assert message in run("transcribe", *model, *words, status=2).stderr


def test_other_commands_point_to_transcribe():
    assert "use transcribe" in run("generate", "-m", MODEL, "a", status=2).stderr


def test_a_limit_on_the_length(clips):
    done = run(*RAW, "--max-seconds", 2, clips[2], clips[3], status=3)
    assert done.stdout == TEXTS[2] + "\n\n"
    assert "longer than --max-seconds 2" in done.stderr


def peak_memory(seconds: int) -> int:
    """In KiB, for a recording of silence that comes through a pipe."""
    header = b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\1\0\1\0\x80\x3e\0\0\0\x7d\0\0\2\0\x10\0data"
    words = command(*TRANSCRIBE, "-q", "-")
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.write(header + b"\xff" * 4)
        for _ in range(seconds):
            process.stdin.write(bytes(32000))
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert process.communicate()[0] == b"\n"
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer holds on to freed memory")
def test_a_long_recording_is_not_held_in_memory():
    assert peak_memory(600) < 1.1 * peak_memory(60)


def test_bench_counts_the_text_alone():
    words = ["bench", "-m", MODEL, "--batch", "1,3", "--out-len", 7, "--repeat", 1, "--warmup", 0]
    rows = json.loads(run(*words, "--format", "json").stdout)["rows"]
    assert [(row["batch"], row["seq_len"], row["steps"]) for row in rows] == [
        (1, 100, 7),
        (3, 100, 7),
    ]
    assert rows[1]["times_real_time"] == pytest.approx(6000 / rows[1]["ms"], rel=1e-3)
