"""The differentially private engines, with their preflight, gate and ledger."""
