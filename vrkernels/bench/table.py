"""The table that `vrkernels bench` prints."""

from collections.abc import Sequence
from typing import Any

_NAME_WIDTH = 22


def header(forms: Sequence[str], on_gpu: bool) -> str:
    names = "".join(f"{name:>9}" for name in forms)
    titles = ["forward, ms", "training, ms", *["replayed, ms"] * on_gpu, "peak MB"]
    groups = "".join(f" |{title:^{len(names)}}" for title in titles)
    first = f"{'case':{_NAME_WIDTH}}{'backend':10}"
    last = " speed-up roofline" + (" replayed launches" if on_gpu else "")
    return f"{'':{len(first)}}{groups} |\n{first}{f' |{names}' * len(titles)} |{last}"


def line(name: str, row: dict[str, Any]) -> str:
    text = f"{name:{_NAME_WIDTH}}{row['backend']:10}"
    if not row["correct"]:
        return f"{text} | WRONG: {row['worst_result']} has {row['error_share']:.3g} times the allowed error"
    forms = row["forms"].values()
    on_gpu = "replayed_speedup" in row
    for label in ("forward", "training", *["replayed"] * on_gpu):
        text += " |" + "".join(f"{form[label]['ms']:9.{3 if on_gpu else 2}f}" for form in forms)
    text += " |" + "".join(f"{form['peak_bytes'] / 1e6:9.1f}" for form in forms)
    share = "-" if row["roofline_share"] is None else f"{row['roofline_share']:.0%}"
    text += f" | {row['speedup']:7.1f}x {share:>8}"
    if on_gpu:
        text += f" {row['replayed_speedup']:7.1f}x {row['forms']['ours']['training']['launches']:8}"
    return text
