import bz2
import copy
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import torchvis as tv
from torchvis.compression.codec import SHIPPED_WEIGHTS, WEIGHTS
from torchvis.compression.container import CodedFile, parse_file, serialize_file
from torchvis.data.images import decode_image

FIXTURES = Path(__file__).parents[1] / "fixtures" / "codec"


@pytest.fixture(scope="module")
def data(codec, image_crop):
    return codec.compress(image_crop, 20)


def add_envelope(body):
    return b"\x89TVC" + struct.pack("<II", 12 + len(body), zlib.crc32(body)) + body


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.tvc")), ids=lambda path: path.stem)
def test_stored_file_decodes_to_stored_image(codec, path):
    expected = decode_image(path.with_suffix(".png")).pixels / 255
    decoded = codec.decompress(path.read_bytes())
    assert_close(decoded[-len(expected) :], expected, rtol=0, atol=0.6 / 255)


@pytest.mark.parametrize(("identity", "path"), SHIPPED_WEIGHTS.items())
def test_any_weights_decode_files_of_shipped_weights(identity, path, image_crop):
    shipped = tv.Codec.pretrained(path)
    data = shipped.compress(image_crop)
    assert shipped.identity().hex() == identity
    assert torch.equal(tv.Codec().decompress(data), shipped.decompress(data))


def test_weights_are_under_10_megabytes():
    assert sum(path.stat().st_size for path in WEIGHTS.parent.glob("*.pt")) < 10e6


def test_header_matches_documentation(codec, data, rgba_crop):
    fields = (b"\x89TVC", len(data), zlib.crc32(data[12:]), 2, 96, 104, 2000, codec.identity(), 0)
    assert struct.unpack_from("<4sIIBHHH4sB", data) == fields
    data = codec.compress(rgba_crop[2:])
    flags, length = struct.unpack_from("<BI", data, 23)
    assert flags == 8 + 1
    samples = torch.tensor(list(bz2.decompress(data[28 : 28 + length]))).view(96, 104)
    assert torch.equal(samples.cumsum(0).cumsum(1) % 256 / 255, rgba_crop[3])


def test_every_truncation_is_rejected(codec, data):
    for length in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            codec.decompress(data[:length])


def test_every_bit_flip_is_rejected(codec, data):
    for bit_index in range(8 * len(data)):
        corrupted = bytearray(data)
        corrupted[bit_index // 8] ^= 1 << bit_index % 8
        with pytest.raises(ValueError, match="corrupt"):
            codec.decompress(corrupted)


def test_other_data_are_rejected(codec, data):
    with pytest.raises(ValueError, match="corrupt"):
        codec.decompress(data + b"\n")
    with pytest.raises(ValueError, match="expected a torchvis coded file"):
        codec.decompress((FIXTURES / "v1-quality-10.png").read_bytes())
    with pytest.raises(TypeError, match="read_bytes"):
        codec.decompress("image.tvc")


def test_later_version_is_rejected(codec, data):
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        codec.decompress(add_envelope(b"\x03" + data[13:]))


def test_other_weights_are_rejected(codec, image_crop):
    other = copy.deepcopy(codec)
    other.restoration.to_pixels.bias[0] += 1e-4
    with pytest.raises(ValueError, match="other weights"):
        codec.decompress(other.compress(image_crop))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"height": 65_535, "width": 65_535}, "at most 500,000,000"),
        ({"height": 20_000, "width": 20_000}, "invalid"),
        ({"height": 0}, "sides from 1"),
        ({"height": 200}, "invalid"),
        ({"quality_hundredths": 9000}, "invalid"),
        ({"quality_hundredths": 0}, "1 to 100"),
        ({"alpha_depth": 4}, "unknown flags"),
        ({"alpha_depth": 8, "alpha_data": b"text"}, "alpha channel"),
        ({"alpha_depth": 8, "alpha_data": bz2.compress(bytes(10**6))}, "alpha channel"),
        ({"alpha_depth": 8, "alpha_data": bz2.compress(bytes(96 * 104))[:-4]}, "alpha channel"),
        ({"alpha_depth": 32, "alpha_data": bz2.compress(b"\xff" * 4 * 96 * 104)}, "outside"),
        *(
            ({"payload": payload}, "invalid")
            for payload in (b"", b"abc", bytes(64), b"\xff" * 64, bytes(range(256)))
        ),
    ],
)
def test_inconsistent_file_with_valid_checksum_is_rejected(codec, data, fields, message):
    with pytest.raises(ValueError, match=message):
        codec.decompress(serialize_file(parse_file(data)._replace(**fields)))


@given(
    size=st.tuples(st.integers(1, 65_535), st.integers(1, 7000)),
    quality_hundredths=st.integers(100, 10_000),
    identity=st.binary(min_size=4, max_size=4),
    words=st.lists(st.binary(min_size=4, max_size=4), max_size=4),
    is_greyscale=st.booleans(),
    alpha=st.just((0, b"")) | st.tuples(st.sampled_from([8, 16, 32]), st.binary(max_size=9)),
)
def test_parser_inverts_serializer(size, quality_hundredths, identity, words, is_greyscale, alpha):
    file = CodedFile(*size, quality_hundredths, identity, b"".join(words), is_greyscale, *alpha)
    assert parse_file(serialize_file(file)) == file


@settings(max_examples=200)
@given(
    size=st.binary(max_size=10) | st.binary(min_size=10, max_size=10),
    flags=st.sampled_from([b"", b"\0", b"\1", b"\2", b"\x08", b"\x09\1\0\0\0", b"\x10\4\0\0\0"]),
    tail=st.binary(max_size=12),
)
def test_parser_accepts_only_what_serializer_writes(size, flags, tail):
    data, file = add_envelope(b"\2" + size + flags + tail), None
    with suppress(ValueError):
        file = parse_file(data)
    assert file is None or serialize_file(file) == data


def test_own_version_1_weights_decode_their_files(tmp_path, image_crop):
    torch.save(tv.Codec(tv.compression.Transform()).state_dict(), tmp_path / "codec.pt")
    codec = tv.Codec.pretrained(tmp_path / "codec.pt")
    data = codec.compress(image_crop)
    version_1_data = add_envelope(b"\1" + data[13:23] + data[24:])
    assert_close(codec.decompress(version_1_data), codec(image_crop).images.clamp(0, 1))
