"""The size sweep at the published protocol's size, or with other packages' generators in it.

    python tests/benchmarks/sweep_protocol.py [--generator avatar] [--plot FILE]
    python tests/benchmarks/sweep_protocol.py --peers

The protocol (doi:10.1200/CCI.24.00056) has 14 training sizes and 40 output sizes. --peers runs a
small sweep with briefly trained networks, and also needs sdv, dp-cgans and six.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from sdv_adapter import Sdv

sys.path += [str(Path(__file__).resolve().parents[up]) for up in (1, 2)]
from cohorts import survey

import synpmx_frames as spx

ATTACK = {"keys": ["X2", "C0", "C1", "C2"], "sensitive": "C3"}
EPOCHS = 10


def protocol(table, generator):
    sizes = {"train_sizes": [3735, *range(3600, 599, -250)]}
    sizes["output_sizes"] = range(100, 39_101, 1000)
    return spx.sweep(table, generator, n_jobs=-1, **sizes, **ATTACK)


def with_peers(table):
    from dp_cgans import DP_CGAN

    table = table[["X0", *ATTACK["keys"], ATTACK["sensitive"]]]  # DP-CGANS is slow on many columns
    generators = {
        "avatar": "avatar",
        "copula": "copula",
        "SDV copula": Sdv("GaussianCopulaSynthesizer"),
        "CTGAN": Sdv("CTGANSynthesizer", epochs=EPOCHS),
        "DP-CGANS": lambda: DP_CGAN(epochs=2, private=True, cuda=False),
    }
    # DP-CGANS writes logs into the working folder.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return spx.sweep(table, generators, train_sizes=1100, output_sizes=[100, 2100], **ATTACK)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generator", default="avatar")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    table, start = survey(3735).to_pandas(), time.perf_counter()
    result = with_peers(table) if args.peers else protocol(table, args.generator)
    print(f"{result}\n{len(result.table):,} rows in {time.perf_counter() - start:.1f} s")
    if args.plot:
        result.plot().savefig(args.plot)
    return int(result.table["error"].notna().any())


if __name__ == "__main__":
    sys.exit(main())
