"""Lower bounds on each primitive's epsilon, as built and with its noise halved.

python tests/benchmarks/private_audit.py [--runs 40000]
"""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

from privacy_audit import epsilon_lower_bound, histogram_hits, median_hits, with_half_the_noise

from synpmx_frames.privacy import mechanisms

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40_000)
    runs, faults = parser.parse_args().runs, 0
    faulty = with_half_the_noise(mechanisms.build_measurement)
    for hits in (histogram_hits, median_hits):
        for epsilon in (0.5, 1):
            honest = epsilon_lower_bound(hits, epsilon, runs)
            with patch.object(mechanisms, "build_measurement", faulty):
                halved = epsilon_lower_bound(hits, epsilon, runs)
            faults += not honest <= epsilon < halved
            print(f"{hits.__name__}, epsilon {epsilon}: {honest:.2f}; at half noise {halved:.2f}")
    sys.exit(f"{faults} audits failed" if faults else 0)
