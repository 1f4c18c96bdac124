import wave

import numpy as np
import pytest
import torch
from scipy.io import wavfile
from torch.testing import assert_close

from torchvis.data.sounds import find_sounds, read_sound


def make_tone(rate):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(rate // 5) / rate)


def assert_matches_tone(sound, atol):
    expected = torch.from_numpy(make_tone(22050)).float()
    assert_close(sound[100:-100], expected[100:-100], atol=atol, rtol=0)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("rate", [8000, 22050, 48000])
def test_read_sound_converts_integer_stereo_at_any_rate(tmp_path, width, rate):
    levels = np.outer(make_tone(rate), [1.5, 0.5]) * 2 ** (8 * width - 1) + 128 * (width == 1)
    frames = levels.round().astype("<i4").reshape(-1, 1).view(np.uint8)[:, :width]
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, width, rate, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    assert_matches_tone(read_sound(tmp_path / "a.wav"), 0.01 if width == 1 else 0.002)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_read_sound_resamples_without_aliasing(tmp_path, dtype):
    ultrasonic_tone = 0.4 * np.sin(2 * np.pi * 20_000 * np.arange(8820) / 44100)
    wavfile.write(tmp_path / "a.wav", 44100, (make_tone(44100) + ultrasonic_tone).astype(dtype))
    assert_matches_tone(read_sound(tmp_path / "a.wav"), 0.002)


@pytest.mark.parametrize("length", [0, 6, 12, 30, 40, 1000])
def test_read_sound_rejects_truncated_file(tmp_path, length):
    wavfile.write(path := tmp_path / "cut.wav", 8000, make_tone(8000))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cut\.wav"):
        read_sound(path)


def test_read_sound_accepts_header_without_length(tmp_path):
    wavfile.write(
        path := tmp_path / "piped.wav", 22050, (make_tone(22050) * 2**15).astype(np.int16)
    )
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert_matches_tone(read_sound(path), 0.002)


@pytest.mark.parametrize(("rate", "samples"), [(8000, []), (8000, [np.nan]), (1, [0.1])])
def test_read_sound_rejects_invalid_samples_and_rate(tmp_path, rate, samples):
    wavfile.write(tmp_path / "odd.wav", rate, np.float32(samples))
    with pytest.raises(ValueError, match=r"odd\.wav"):
        read_sound(tmp_path / "odd.wav")


def test_find_sounds_lists_wav_files_in_directory(tmp_path):
    for name in ("b.WAV", "a é.wav", "notes.txt", "._a.wav"):
        (tmp_path / name).touch()
    assert [path.name for path in find_sounds(tmp_path)] == ["a é.wav", "b.WAV"]
