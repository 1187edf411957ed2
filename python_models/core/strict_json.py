"""JSON as its standard has it, without NaN or Infinity."""

import json
from typing import Any


def as_json_values(value: Any) -> Any:
    """Keys become text, tuples become lists, and a number that is not finite becomes None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def print_json(value: Any) -> None:
    print(json.dumps(as_json_values(value)))
