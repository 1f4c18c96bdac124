import pandas as pd
import pytest

import torchvis as tv
from torchvis.data.distortions import write_pairs


@pytest.fixture(scope="session")
def photograph():
    return tv.data.photographs()["astronaut"][:, 60:188, 160:288].contiguous()


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    """A table of 48 small pairs of three references, scored by the strength of their distortion."""
    directory = tmp_path_factory.mktemp("database")
    for name, image in tv.data.photographs().items():
        tv.write_image(image[:, 100:148, 200:264], directory / "photos" / f"{name}.png")
    table = write_pairs(tv.data.find_images(directory / "photos"), directory)
    table["score"] = (9 - 8 * table.pop("strength")).round()
    table.to_csv(directory / "pairs.csv", index=False)
    return directory


@pytest.fixture(scope="session")
def measurements(tmp_path_factory):
    """Psychophysical tables with two invented rows each."""
    directory = tmp_path_factory.mktemp("measurements")
    white = dict(zip("xyz", (95.05, 100.0, 108.9)))
    gabor = {"dataset": "study", "frequency": [2, 8], "sigma": 0.5}
    sensitivity = gabor | {"stimulus": "gabor", "luminance": 100, "is_achromatic": 1}
    colours = {"dataset": "bfd_d65", "visual_difference": [1.0, 2.5]}
    for (axis, value), cone in zip(white.items(), "lms"):
        for name in (axis, cone):
            sensitivity |= {f"background_{name}": value, f"delta_{name}": [value / 100, value / 50]}
        colours |= {f"white_{axis}": value, f"{axis}_1": 0.2 * value}
        colours[f"{axis}_2"] = [0.21 * value, 0.22 * value]
    masking = {"masker_contrast": [0.1, 0.3], "threshold_contrast": [0.05, 0.1]}
    tables = {
        "contrast_sensitivity": sensitivity | {"sensitivity": [100, 50]},
        "contrast_masking": gabor | masking | {"masker": ["grating", "noise"]},
        "contrast_matching": gabor | {"reference_contrast": 0.1, "matched_contrast": [0.08, 0.18]},
        "color_difference": colours,
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)
    return directory
