"""Seeded random indexes of plain packages, with runs of like releases, extras and cycles."""

import random
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

EXTRA = "more"


@dataclass
class RandomIndex:
    releases: dict
    """By name and version, the requirements."""
    request: list

    @classmethod
    def of(cls, seed):
        rng = random.Random(seed)
        counts = {f"p{number}": rng.randint(2, 9) for number in range(rng.randint(4, 11))}
        releases = {name: _history(rng, name, counts) for name in counts}
        asked = rng.sample(sorted(counts), rng.randint(2, 4))
        return cls(releases, [_requirement(rng, name, counts[name], rng.random(), loose=0.4) for name in asked])

    def wheels(self):
        """Yield the name, version and requirements of each release."""
        for name, versions in self.releases.items():
            for version, requires in versions.items():
                yield name, version, requires

    def requirements(self, name, version, extras=()):
        parsed = map(Requirement, self.releases[name][version])
        return [req for req in parsed if not req.marker or EXTRA in extras]

    def faults_of(self, plan):
        """Return what a plan leaves unmet, and the packages in it that nothing requires."""
        faults = []
        waiting = [Requirement(text) for text in self.request]
        followed = set()
        while waiting:
            req = waiting.pop()
            key = req.name, frozenset(req.extras)
            if req.name not in plan or Version(plan[req.name]) not in req.specifier:
                faults.append(f"{req} is unmet")
            elif key not in followed:
                followed.add(key)
                waiting += self.requirements(req.name, plan[req.name], req.extras)
        return faults + [f"{name} is not needed" for name in plan.keys() - {name for name, _ in followed}]


def _history(rng, name, counts):
    """Later releases tend to want later dependencies. Most dependencies lie further down the list."""
    names = list(counts)
    below = names[names.index(name) + 1 :]
    history = {}
    requires = []
    for number in range(1, counts[name] + 1):
        if number == 1 or rng.random() < 0.6:
            pool = names if rng.random() < 0.15 else below
            requires = []
            for other in rng.sample(pool, min(len(pool), rng.randint(1, 3))):
                marker = f' ; extra == "{EXTRA}"' if rng.random() < 0.15 else ""
                requires.append(_requirement(rng, other, counts[other], number / counts[name], loose=0.15) + marker)
        history[f"{number}.0"] = requires
    return history


def _requirement(rng, name, count, lateness, loose):
    middle = max(1, min(count, round(lateness * count + rng.gauss(0, 1.5))))
    ranges = [f">={middle}", f"<{middle + 1}", f"=={middle}.0", f">={middle},<{middle + 3}", f"!={middle}.0"]
    extra = f"[{EXTRA}]" if rng.random() < 0.15 else ""
    return name + extra + ("" if rng.random() < loose else rng.choice(ranges))
