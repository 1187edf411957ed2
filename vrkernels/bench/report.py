"""Benchmark results as JSON: those of `vrkernels bench`, and those of `benchmarks/`."""

import json
from pathlib import Path
from typing import Any

from .._files import as_json_values, write_json

FORMAT_VERSION = 2
Report = dict[str, Any]


def write_report(path: Path, report: Report) -> None:
    """An interruption leaves the file's earlier contents whole."""
    write_json(path, as_json_values({"format_version": FORMAT_VERSION, **report}))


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
