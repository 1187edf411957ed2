"""The authors' classes: their arguments and state-dict keys, over `vrkernels.nn`."""

from .crn import CRN
from .log_units import LOGUnits
from .optimizer import convert_optimizer_state
from .trn import RelationModuleMultiScale

__all__ = ["CRN", "LOGUnits", "RelationModuleMultiScale", "convert_optimizer_state"]
