"""Recordings for tests: made-up syllables, WAV files, and other formats through libsndfile."""

import ctypes
import math
import random
import wave
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

RATE = 16000
WAV, WAVEX, FLAC, OGG, MP3 = 0x10000, 0x130000, 0x170000, 0x200000, 0x230082
PCM_16, PCM_24, PCM_32, PCM_U8, FLOAT, VORBIS, OPUS = 2, 3, 4, 5, 6, 0x60, 0x64


def syllables(seconds: float, seed: int) -> list[int]:
    """Hums of random pitch and length over faint noise, as 16-bit samples."""
    draw = random.Random(seed)
    samples: list[int] = []
    while len(samples) < seconds * RATE:
        length, step = draw.randrange(1500, 4000), draw.uniform(0.04, 0.12)
        harmonics = [(draw.randrange(1, 20), draw.uniform(500, 4000)) for _ in range(3)]
        for i in range(length):
            tone = sum(gain * math.sin(step * n * i) for n, gain in harmonics)
            samples.append(round(tone * math.sin(math.pi * i / length) ** 2 + draw.gauss(0, 20)))
    return samples[: round(seconds * RATE)]


def noise(seconds: float, level: float, colour: float = 0) -> list[int]:
    """Steady noise: white, or darker as `colour` nears 1."""
    draw, value, samples = random.Random(0), 0.0, []
    for _ in range(round(seconds * RATE)):
        value = colour * value + math.sqrt(1 - colour**2) * draw.gauss(0, level)
        samples.append(max(-32768, min(32767, round(value))))
    return samples


def write_wav(path: Path, samples: Iterable[int], channels: int = 1) -> Path:
    """The samples of several channels take turns."""
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, RATE, 0, "NONE", ""))
        file.writeframes(array("h", samples).tobytes())
    return path


class Info(ctypes.Structure):
    _fields_ = [("frames", ctypes.c_int64)] + [
        (name, ctypes.c_int) for name in ("rate", "channels", "format", "sections", "seekable")
    ]


def open_sound(path: Path, mode: int, info: Info) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    library = ctypes.CDLL("libsndfile.so.1")
    library.sf_open.restype = ctypes.c_void_p
    file = ctypes.c_void_p(library.sf_open(bytes(path), mode, ctypes.byref(info)))
    assert file, path
    return library, file


def read_sound(path: Path) -> list[int]:
    """The 16-bit samples of a file with one channel."""
    info = Info()
    library, file = open_sound(path, 0x10, info)
    samples = (ctypes.c_int16 * info.frames)()
    library.sf_readf_short(file, samples, ctypes.c_int64(info.frames))
    library.sf_close(file)
    return list(samples)


def write_sound(
    path: Path, samples: Sequence[float], form: int, rate: int = RATE, channels: int = 1
) -> Path:
    """The samples are on the 16-bit scale, and go to every channel."""
    library, file = open_sound(path, 0x20, Info(0, rate, channels, form))
    values = array("f", (x / 32768 for x in samples for _ in range(channels)))
    address = ctypes.c_void_p(values.buffer_info()[0])
    library.sf_writef_float(file, address, ctypes.c_int64(len(samples)))
    library.sf_close(file)
    return path
