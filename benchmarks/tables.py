"""A suite's rows as a Markdown table."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]
FORMS = ("literal", "eager", "compiled", "tuned", "ours")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(timing: Row) -> str:
    """The median, with half the range of the rounds."""
    spread = (
        f" ±{50 * (timing['max_ms'] - timing['min_ms']) / timing['ms']:.0f}%" if "min_ms" in timing else ""
    )
    return _number(timing["ms"]) + spread


def _operator_cells(row: Row) -> dict[str, str]:
    if not row["correct"]:
        return {"ours": "wrong"}
    forms = row["forms"]
    cells = {name: _time(forms[name]["training"]) if name in forms else "" for name in FORMS}
    peaks = " / ".join(_number(forms[name]["peak_bytes"] / 1e6) for name in ("ours", "eager"))
    cells["speed-up"] = f"{row['speedup']:.1f}x"
    for title, key in (("roofline", "roofline_share"), ("of PyTorch's best rate", "share_of_pytorch_rate")):
        if row.get(key) is not None:
            cells[title] = f"{row[key]:.0%}"
    return cells | {"peak MB, ours / eager": peaks}


def _race_cells(row: Row) -> dict[str, str]:
    cells = {name: _time(timing) for name, timing in row["forms"].items()}
    return cells | {"speed-up": f"{row['speedup']:.1f}x", "of the floor": f"{row['traffic_share']:.0%}"}


def _cells(row: Row) -> dict[str, str]:
    """Each time, and its ratio to the first."""
    timings = {name: value for name, value in row.items() if isinstance(value, dict)}
    first, *others = timings
    cells = {first: _time(timings[first])}
    cells |= {k: f"{_time(timings[k])} ({_number(timings[k]['ms'] / timings[first]['ms'])}x)" for k in others}
    if "peak_bytes" in timings[first]:
        peaks = [timing["peak_bytes"] for timing in timings.values() if "peak_bytes" in timing]
        cells["peak MB"] = " / ".join(_number(peak / 1e6) for peak in peaks)
    return cells | ({"GFLOP": _number(row["gflop"])} if "gflop" in row else {})


def markdown(suite: str, rows: dict[str, Row]) -> str:
    own: dict[str, Callable[[Row], dict[str, str]]] = {
        "operators": _operator_cells,
        "knowledge-graphs": _race_cells,
    }
    describe = own.get(suite, _cells)
    cells = [{f"{suite}, ms": name, **describe(row)} for name, row in rows.items()]
    header = list({column: None for row in cells for column in row})
    lines = [header, *([row.get(column, "") for column in header] for row in cells)]
    if suite == "knowledge-graphs":  # it has many forms and few cases
        lines = [list(column) for column in zip(*lines, strict=True)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
