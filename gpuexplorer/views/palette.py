"""The colours of heatmaps and curves, for the browser, plotly figures and static pictures alike."""

from gpuexplorer.core.measurement import Origin, Status

# Viridis, reversed and without its darkest end. It darkens steadily, so it survives colour blindness and grey print.
SLOW_TO_FAST = ("#fde725", "#addc30", "#5ec962", "#28ae80", "#21918c", "#2c728e", "#3b528b")

# A fleet is read for its faults, so nothing slow may look green.
SLOW_TO_USUAL = ("#e8730c", "#f1952a", "#f9bd4b", "#fde08a", "#8fabd0", "#3b528b")

# Okabe and Ito's set for colour-blind readers, with its black and yellow shifted to read in both themes.
LINES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888", "#d8c818")

# Orange and blue differ for colour-blind readers too.
WORSE_TO_BETTER = ("#b35806", "#f1a340", "#f7f7f7", "#67a9cf", "#2166ac")
VERDICT_COLOURS = {"fail": "#c01c28", "warn": "#a85400", "info": "#1f63c6", "pass": "#0b7a4b", "unknown": "#5f6672"}

PENDING = "pending"
OFF_SCALE = "off scale"  # a figure that would wash out the others, or that has no per cent

# A fill and a mark for each cell that the scale does not colour. The marks tell them apart without colour.
LOOKS: dict[str, tuple[str, str]] = {
    OFF_SCALE: ("#d9d2e9", "?"),
    PENDING: ("#eef0f3", "…"),
    Status.UNSUPPORTED: ("#c5cad3", "n/a"),
    Status.CANCELLED: ("#e6dccb", "■"),
    Status.FAILED: ("#7a3b00", "✕"),
    Status.CORRUPT: ("#e4185f", "≠"),
}

ORIGIN_COLOURS = {Origin.MEASURED: "#0b7a4b", Origin.IMPORTED: "#1f63c6", Origin.MODELLED: "#a85400"}


def scale_for(unit: str) -> tuple[str, ...]:
    """Colours from zero to the largest figure. Yellow is slow, whether that is a low rate or a long time."""
    return SLOW_TO_FAST if unit == "GB/s" else SLOW_TO_FAST[::-1]


FOR_THE_BROWSER = {
    "looks": {str(look): style for look, style in LOOKS.items()},
    "lines": LINES,
    "rates": SLOW_TO_FAST,
    "fleet": SLOW_TO_USUAL,
    "latency": scale_for("cycles"),
    "origins": {str(origin): colour for origin, colour in ORIGIN_COLOURS.items()},
    "verdicts": VERDICT_COLOURS,
}


def colour_at(scale: tuple[str, ...], share: float) -> str:
    position = min(max(share, 0.0), 1.0) * (len(scale) - 1)
    below = min(int(position), len(scale) - 2)
    channels = zip(bytes.fromhex(scale[below][1:]), bytes.fromhex(scale[below + 1][1:]), strict=True)
    return "#" + bytes(round(low + (high - low) * (position - below)) for low, high in channels).hex()


def ink_on(fill: str) -> str:
    """Dark or light text, whichever reads better on a fill."""
    red, green, blue = bytes.fromhex(fill[1:])
    return "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 125 else "#ffffff"
