"""Benchmark results as JSON: those of `vrkernels bench`, and those of `benchmarks/`."""

import json
import math
from pathlib import Path
from typing import Any

from .._files import write_json

FORMAT_VERSION = 2
Report = dict[str, Any]


def _without_non_finite(value: Any) -> Any:
    """JSON has neither NaN nor infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _without_non_finite(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_report(path: Path, report: Report) -> None:
    """An interruption leaves the file's earlier contents whole."""
    write_json(path, _without_non_finite({"format_version": FORMAT_VERSION, **report}))


def _upgrade_version_1(report: Report) -> None:
    """Its "roofline" was PyTorch's best rate, and its peak memory left out the kernels' scratch."""
    if "roofline" in report:
        report["pytorch_rates"] = report.pop("roofline")
    for row in (report.get("cases") or report.get("rows") or {}).values():
        if "roofline_share" in row:
            row["share_of_pytorch_rate"] = row["roofline_share"]
            row["roofline_share"] = None


def read_report(path: Path) -> Report:
    """Any version's results, in today's layout. `format_version` stays that of the file."""
    try:
        report = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    version = report.get("format_version") if isinstance(report, dict) else None
    if version not in (1, FORMAT_VERSION):
        raise ValueError(f"{path} has format version {version}; this release reads 1 to {FORMAT_VERSION}")
    if version == 1:
        _upgrade_version_1(report)
    return report
