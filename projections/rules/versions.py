"""Which versions of the rules there are. Old decisions must derive again, so to change an answer, add a version."""

from collections.abc import Callable

from counterfoil.projections.rules.v1 import checks as v1
from counterfoil.projections.state.live import State

CURRENT_RULES = 1
RULES: dict[int, Callable[[State, v1.Question, str], v1.Ruling]] = {1: v1.decide}
decide = RULES[CURRENT_RULES]
