"""The figure of the layers' paths through the information plane."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from ..reporting.report import create_subplots

# The training step, the transmitted information and the label information.
PlanePoint = tuple[int, float, float]

FIGURE_INCHES = (8.0, 4.5)
MAX_LEGEND_ROWS = 20
# Matplotlib has ten colours, so the marker changes after every ten layers.
MARKERS, COLOUR_COUNT = "osD^v", 10


def draw_information_plane(paths: Mapping[str, Sequence[PlanePoint]]) -> Figure:
    """Draws a named line per layer, whose last point has a large marker."""
    figure, axes = create_subplots(size=FIGURE_INCHES)
    handles = []
    for index, path in enumerate(paths.values()):
        _, transmitted, label = zip(*path, strict=True)
        colour, marker = f"C{index}", MARKERS[index // COLOUR_COUNT % len(MARKERS)]
        axes.plot(transmitted, label, ".-", color=colour, alpha=0.6)
        handles += axes.plot(transmitted[-1], label[-1], marker, color=colour, markersize=8)
    steps = [point[0] for path in paths.values() for point in path]
    axes.set(
        xlabel="transmitted information (bits per position)",
        ylabel="label information (bits per input)",
        title=f"Steps {min(steps)} to {max(steps)}; large markers are the latest",
    )
    column_count = -(-len(paths) // MAX_LEGEND_ROWS)
    legend = figure.legend(
        handles, [""] * len(paths), loc="outside right upper", ncols=column_count
    )
    for text, name in zip(legend.get_texts(), paths, strict=True):
        text.set(text=name, parse_math=False)
    return figure
