"""Penalised and constrained fits, through the same loop as all others."""

from glmfast.penalties.bounds import Inequality
from glmfast.penalties.kinds import ElasticNet, Firth

__all__ = ["ElasticNet", "Firth", "Inequality"]
