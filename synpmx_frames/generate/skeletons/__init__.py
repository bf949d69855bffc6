"""Dose rows and sample times: the protocol is kept, and everything rarer is masked."""
