"""Fidelity and privacy metrics on flat tables, with one row per subject.

Each takes the real table first and the synthetic second, from either library, and returns a
`Metric`. Those that compare whole rows also take these keywords:

- `columns`: what to compare; by default every shared column except identifiers.
- `categorical`: numeric columns that hold codes.
- `weights`: how much each column counts in a distance; 1 for a column not named.

On an event table use the accessor, as in `df.pmx.prdc(synthetic)`.
"""

from synpmx_frames.evaluate.metrics.base import Metric
from synpmx_frames.evaluate.metrics.closest import dcr, dcr_ratio
from synpmx_frames.evaluate.metrics.copies import near_copies
from synpmx_frames.evaluate.metrics.manifold import prdc
from synpmx_frames.evaluate.metrics.marginals import marginal
from synpmx_frames.evaluate.metrics.matching import cap, hamming
from synpmx_frames.evaluate.metrics.membership import domias
from synpmx_frames.evaluate.metrics.propensity import discriminator_auc, pmse
from synpmx_frames.evaluate.metrics.proximity import adversarial_accuracy, local_cloaking
from synpmx_frames.evaluate.metrics.replication import regression

__all__ = [
    "Metric",
    "adversarial_accuracy",
    "cap",
    "dcr",
    "dcr_ratio",
    "discriminator_auc",
    "domias",
    "hamming",
    "local_cloaking",
    "marginal",
    "near_copies",
    "pmse",
    "prdc",
    "regression",
]
