"""The audit: what a generator gives away, measured by running it on halves of the source."""

from synpmx_frames.evaluate.audit.runs import Audit, audit, audit_like

__all__ = ["Audit", "audit", "audit_like"]
