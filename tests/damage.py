"""One edit by hand to a saved file, such as a slip or a wilful change would make."""

import copy
import random
from functools import reduce
from operator import getitem

ODD = (None, "text", True, [], {}, 0, -1, 0.5, 7, 10**6, 10**12, 1e300, 1e-300, float("nan"))


def paths(part, path=()):
    keys = part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else ()
    for key in keys:
        yield (*path, key)
        yield from paths(part[key], (*path, key))


def damaged(saved, seed):
    """An edited copy, and the edit in words. Each kind of field is as likely as any other."""
    rng, saved, kinds = random.Random(seed), copy.deepcopy(saved), {}
    for path in paths(saved):
        kinds.setdefault(tuple(key for key in path if isinstance(key, str)), []).append(path)
    *above, key = rng.choice(rng.choice(list(kinds.values())))
    holder = reduce(getitem, above, saved)
    old, edits = holder[key], ["delete", rng.choice(ODD)]
    if isinstance(old, int | float):
        edits += [-old, old + 1, old * 1000, old * 10**6, old * 10**12]
    if isinstance(old, list):
        edits += [old[1:], old * 2, old[::-1]]
    holder[key] = edit = rng.choice(edits)
    if edit == "delete":
        del holder[key]
    return saved, f"{'.'.join(map(str, (*above, key)))}: {str(edit)[:40]}"
