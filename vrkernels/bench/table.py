"""The table that `vrkernels bench` prints."""

from collections.abc import Sequence
from typing import Any

_NAME_WIDTH = 22


def header(forms: Sequence[str], on_gpu: bool) -> str:
    names = "".join(f"{name:>9}" for name in forms)
    groups = "".join(f" |{title:^{len(names)}}" for title in ("forward, ms", "training, ms", "peak MB"))
    first = f"{'case':{_NAME_WIDTH}}{'backend':10}"
    last = " speed-up roofline" + (" launches  host µs" if on_gpu else "")
    return f"{'':{len(first)}}{groups} |\n{first}{f' |{names}' * 3} |{last}"


def line(name: str, row: dict[str, Any]) -> str:
    text = f"{name:{_NAME_WIDTH}}{row['backend']:10}"
    if not row["correct"]:
        return f"{text} | WRONG: {row['worst_result']} has {row['error_share']:.3g} times the allowed error"
    forms = row["forms"].values()
    for label in ("forward", "training"):
        text += " |" + "".join(f"{form[label]['ms']:9.2f}" for form in forms)
    text += " |" + "".join(f"{form['peak_bytes'] / 1e6:9.1f}" for form in forms)
    share = "-" if row["roofline_share"] is None else f"{row['roofline_share']:.0%}"
    text += f" | {row['speedup']:7.1f}x {share:>8}"
    ours = row["forms"]["ours"]["training"]
    return text + (f" {ours['launches']:8} {ours['host_us']:8.0f}" if "launches" in ours else "")
