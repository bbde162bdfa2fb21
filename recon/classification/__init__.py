"""Gives every row left open one of the eight types, and the evidence for it."""

from recon.classification.cascade import classify
from recon.classification.cases import Cases

__all__ = ["Cases", "classify"]
