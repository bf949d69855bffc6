"""The audit: what a generator gives away, measured by running it on halves of the source."""

from synpmx_frames.evaluate.audit.runs import Audit, audit

__all__ = ["Audit", "audit"]
