"""The authors' classes and functions: their arguments and state-dict keys, over ours."""

from .crn import CRN
from .log_units import LOGUnits
from .optimizer import convert_optimizer_state
from .rspmm import generalized_rspmm
from .trn import RelationModuleMultiScale

__all__ = ["CRN", "LOGUnits", "RelationModuleMultiScale", "convert_optimizer_state", "generalized_rspmm"]
