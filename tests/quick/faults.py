"""The table of faults. Every command meets each row, and must come to the row's verdict.

``tests/support/verdicts.py`` says what each key means, and how each command is run. ``tests/quick/test_faults.py`` runs
the table with a fake proof. ``tests/test_faults.py`` runs it in real environments, and through the Dockerfile step.
"""

from tests.support.verdicts import ACME, TORCH, Fails, Fault, NotMet, Works, build, torch, wheel

ABORTS = "import os; os.abort()"
NOTHING_TO_LOCK = NotMet("no lock can be made of this request, so there is none to install")
UNRESOLVABLE = {"sync": NOTHING_TO_LOCK, "step": NOTHING_TO_LOCK}
NEVER_INSTALLED = {"check --fix": NotMet("it fixes what is installed, and this request cannot be installed")}
NO_CONDA_FILE = dict.fromkeys(("add", "check --fix"), NotMet("it reads no conda file"))

APP_AND_LIB = [wheel("app 1.0", ["lib"], "import lib"), wheel("lib 1.0")]
DRIFTED = [
    wheel("app 1.0", ["lib"], "from lib import old", uploaded="2023-06-01"),
    wheel("lib 1.5", code="old = 1", uploaded="2023-05-01"),
    wheel("lib 2.0", uploaded="2025-01-01"),
]
DATED = [
    wheel("app 1.0", ["lib"], "import lib", uploaded="2023-06-01"),
    wheel("lib 1.0", uploaded="2023-01-01"),
    wheel("lib 2.0", uploaded="2025-01-01"),
]
BRINGS_A_CRASH = [wheel("app 1.0", ["dep"]), wheel("dep 1.0", code=ABORTS)]
COMMUNITY = """
[indexes.fans]
title = "Fans"
page = "https://fans.example/{device}/index.html"
packages = ["acme-ops"]
community = true
"""
PATCH = """
[patches.raise-the-limit]
why = "the limit is two now"
edits = [{ find = "limit = 1", replace = "limit = 2" }]
packages = [{ name = "app", versions = ["1.0"], file = "app/__init__.py" }]
"""


def community_grant(table):
    return Fault(
        index=[build("1.0"), build("2.0", page="fans.example/cpu")],
        installed=[TORCH],
        catalog=ACME + COMMUNITY,
        table=table,
        ask=["acme-ops>=2"],
        verdict=Works("acme-ops==2.0"),
        differs={
            "setup": Fails("no-prebuilt-wheel"),
            "check --fix": NotMet("it keeps the installed release, and has no request that could name a newer one"),
        },
    )


FAULTS = {
    "no fault": Fault(index=APP_AND_LIB, ask=["app"], verdict=Works("app==1.0 lib==1.0")),
    "no fault in an extension": Fault(
        index=[build("1.0")], installed=[TORCH], catalog=ACME, ask=["acme-ops"], verdict=Works("acme-ops==1.0")
    ),
    # ------------------------------------------------------------------------------------------------ Resolving
    "no such name": Fault(
        index=[wheel("app 1.0")],
        ask=["absent"],
        verdict=Fails("not-found"),
        stage="resolve",
        differs=UNRESOLVABLE | NEVER_INSTALLED,
    ),
    "no such version": Fault(
        index=[wheel("app 1.0"), wheel("app 2.0")],
        ask=["app==1.5"],
        verdict=Fails("not-found", advises=True),
        stage="resolve",
        differs=UNRESOLVABLE | NEVER_INSTALLED,
    ),
    "no such dependency": Fault(
        index=[wheel("app 1.0", ["absent"], "import absent")],
        ask=["app"],
        broken=["app 1.0"],
        verdict=Fails("not-found"),
        stage="resolve",
        differs=UNRESOLVABLE,
    ),
    "pins that conflict": Fault(
        index=[wheel("app 1.0", ["lib<2"]), wheel("lib 1.0"), wheel("lib 2.0")],
        ask=["app==1.0", "lib==2.0"],
        verdict=Fails("conflict", advises=True),
        stage="resolve",
        differs=UNRESOLVABLE | NEVER_INSTALLED,
    ),
    "no wheel for this torch": Fault(
        index=[torch("2.3.1+cpu"), build("1.0", page="wheels.acme.example/cpu/torch2.3")],
        installed=[TORCH],
        catalog=ACME,
        ask=["acme-ops"],
        verdict=Fails("no-prebuilt-wheel", advises=True),
        stage="resolve",
        differs=UNRESOLVABLE | NEVER_INSTALLED,
    ),
    "R6: a conda pin that the index lacks": Fault(
        index=[wheel("one 1.0")],
        conda=True,
        ask=["one=0.9"],
        verdict=Works("one==1.0"),
        differs=NO_CONDA_FILE,
    ),
    "R6: a conda pin that does not go with the rest": Fault(
        index=[wheel("app 1.0", ["one>=1"]), wheel("one 0.9"), wheel("one 1.0")],
        conda=True,
        ask=["app=1.0", "one=0.9"],
        verdict=Works("app==1.0 one==1.0"),
        differs=NO_CONDA_FILE,
    ),
    # ----------------------------------------------------------------------------------------------- Downloading
    "a file was replaced": Fault(
        index=APP_AND_LIB, ask=["app"], broken=["app 1.0"], replaced="lib", verdict=Fails("hash-mismatch")
    ),
    "a package was removed": Fault(
        index=APP_AND_LIB, ask=["app"], broken=["app 1.0"], removed="lib", verdict=Fails("not-found")
    ),
    "the index refuses access": Fault(
        index=APP_AND_LIB, ask=["app"], broken=["app 1.0"], status=401, verdict=Fails("index-unreachable", code=3)
    ),
    # ------------------------------------------------------------------------------------------------ Installing
    "R4: an installed dependent would break": Fault(
        index=[wheel("lib 1.0"), wheel("lib 2.0")],
        installed=[wheel("lib 1.0"), wheel("app 1.0", ["lib<2"])],
        ask=["lib>=2"],
        verdict=Fails("conflict"),
        differs=NEVER_INSTALLED,
    ),
    "two packages hold one module": Fault(
        index=[
            wheel("one 1.0", code="import run", files={"run/__init__.py": "", "run/_core.so": "one"}),
            wheel("two 1.0", code="import run", files={"run/__init__.py": "", "run/_core.so": "two"}),
        ],
        ask=["one", "two"],
        verdict=Fails("conflict"),
        differs=NEVER_INSTALLED,
    ),
    # --------------------------------------------------------------------------------------------------- Proving
    "an import fails": Fault(
        index=[wheel("app 1.0", code="raise RuntimeError('broken')")],
        ask=["app"],
        verdict=Fails("python-dependency"),
        stage="proof",
    ),
    "an import kills Python": Fault(
        index=[wheel("app 1.0", code=ABORTS)], ask=["app"], verdict=Fails("op-crashed"), stage="proof"
    ),
    "R3: a script imports a dependency that kills Python": Fault(
        index=BRINGS_A_CRASH,
        ask=["app", "dep"],
        repository={"requirements.txt": "app", "main.py": "import dep"},
        verdict=Fails("op-crashed"),
        stage="proof",
    ),
    "R3: a package imports a dependency that kills Python": Fault(
        index=BRINGS_A_CRASH,
        ask=["app", "dep"],
        repository={"requirements.txt": "app", "main.py": "import paper", "paper/__init__.py": "import dep"},
        verdict=Fails("op-crashed"),
        stage="proof",
    ),
    "a submodule fails": Fault(
        index=[wheel("app 1.0", files={"app/models.py": "raise RuntimeError('broken')"})],
        ask=["app"],
        verdict=Fails("python-dependency"),
        stage="proof",
    ),
    "a submodule needs an extra": Fault(
        index=[wheel("app 1.0", ["plots; extra == 'plot'"], files={"app/models.py": "import plots"})],
        ask=["app"],
        verdict=Works("app==1.0 -plots"),
        stage="proof",
    ),
    "a submodule for an extra wants a name that only the extra defines": Fault(
        index=[
            wheel(
                "app 1.0",
                ["jax; extra == 'flax'"],
                "import json\ndef run(): pass",
                {"app/flax_utils.py": "from app import FlaxMixin"},
            )
        ],
        ask=["app"],
        verdict=Works("app==1.0 -jax"),
        stage="proof",
    ),
    "an import needs a GPU driver": Fault(
        index=[wheel("app 1.0", code="raise OSError('libcuda.so.1: cannot open shared object file')")],
        ask=["app"],
        verdict=Works("app==1.0"),
        stage="proof",
    ),
    "R5: a package disables torch": Fault(
        index=[wheel("app 1.0", ["torch"], "print('Disabling PyTorch because PyTorch >= 9 is required')")],
        installed=[TORCH],
        ask=["app"],
        verdict=Fails("version-window"),
        stage="proof",
    ),
    "an undeclared module that nothing names": Fault(
        index=[wheel("app 1.0", code="import stranger"), wheel("stranger 1.0")],
        ask=["app"],
        verdict=Fails("python-dependency"),
        stage="proof",
        untouched="/stranger",
        takes_a_guess=True,
    ),
    "an op gives a wrong result": Fault(
        index=[build("1.0", "values * 3")],
        installed=[TORCH],
        catalog=ACME,
        ask=["acme-ops"],
        verdict=Fails("wrong-result"),
        stage="proof",
    ),
    # -------------------------------------------------------------------------------------------------- Retrying
    "R7: a dependency is too new": Fault(
        index=DRIFTED, ask=["app"], verdict=Works("app==1.0 lib==1.5", after="python-dependency"), stage="proof"
    ),
    "a dependency is too new, and the index has no dates": Fault(
        index=[wheel("app 1.0", ["lib"], "from lib import old"), wheel("lib 1.5", code="old = 1"), wheel("lib 2.0")],
        ask=["app"],
        verdict=Works("app==1.0 lib==1.5", after="python-dependency"),
        stage="proof",
    ),
    "a dependency was too new long before the package's release": Fault(
        index=[
            wheel("app 1.0", ["lib"], "from lib import old", uploaded="2025-06-01"),
            *(wheel(f"lib 1.{n}", code="old = 1" * (n <= 3), uploaded=f"2024-0{n}-01") for n in range(1, 10)),
        ],
        ask=["app"],
        verdict=Works("app==1.0 lib==1.3", after="python-dependency"),
        stage="proof",
    ),
    "a later release has the cure": Fault(
        index=[
            wheel("app 0.44.1", ["lib>=2"], "from lib import old", uploaded="2024-09-30"),
            wheel("app 0.45.0", ["lib>=2"], "from lib import old", uploaded="2024-12-05"),
            wheel("app 0.45.1", ["lib>=2"], "import lib", uploaded="2025-01-23"),
            wheel("lib 2.0", uploaded="2025-01-01"),
        ],
        ask=["app"],
        broken=["app 0.45.0", "lib 2.0"],
        verdict=Works("app==0.45.1 lib==2.0"),
        stage="proof",
    ),
    "an installed dependency is too new": Fault(
        index=DRIFTED,
        installed=[wheel("lib 2.0")],
        ask=["app"],
        verdict=Works("app==1.0 lib==1.5", after="python-dependency"),
        stage="proof",
    ),
    "a dependency is too new, and pinned": Fault(
        index=DRIFTED,
        ask=["app", "lib==2.0"],
        verdict=Fails("python-dependency"),
        stage="proof",
        differs={"check --fix": NotMet("an environment holds no pins")},
    ),
    "a dependency is too new, and a dependent needs it": Fault(
        index=DRIFTED,
        installed=[wheel("lib 2.0"), wheel("other 1.0", ["lib>=2"])],
        ask=["app"],
        verdict=Fails("python-dependency"),
        stage="proof",
        differs={"lock": Fails("conflict")},  # it holds lib back, and that lock would break the dependent
    ),
    "the newest release lacks one of its modules": Fault(
        index=[wheel("app 1.1", uploaded="2023-07-01"), wheel("app 1.2", code="import app.drn", uploaded="2023-10-01")],
        ask=["app"],
        verdict=Works("app==1.1", after="python-dependency"),
        stage="proof",
    ),
    "an undeclared module that the catalog knows": Fault(
        index=[wheel("app 1.0", code="import yaml"), wheel("pyyaml 6.0", files={"yaml.py": ""})],
        ask=["app"],
        verdict=Works("app==1.0 pyyaml==6.0", after="python-dependency"),
        stage="proof",
    ),
    "the newest build gives a wrong result": Fault(
        index=[build("1.0"), build("2.0", "values * 3")],
        installed=[TORCH],
        catalog=ACME,
        ask=["acme-ops"],
        verdict=Works("acme-ops==1.0", after="wrong-result"),
        stage="proof",
    ),
    "the newest build crashes": Fault(
        index=[build("1.0"), build("2.0", "__import__('os').abort()")],
        installed=[TORCH],
        catalog=ACME,
        ask=["acme-ops"],
        verdict=Works("acme-ops==1.0", after="op-crashed"),
        stage="proof",
    ),
    # ------------------------------------------------------------------------------------------- [tool.wheelfit]
    "R8: the table's torch-backend": Fault(
        index=[wheel("app 1.0", ["torch"], "import torch"), torch("2.4.0+cu121", on_pypi=True), torch("2.4.0+cpu")],
        table='torch-backend = "cpu"',
        ask=["app"],
        broken=["app 1.0"],
        verdict=Works("app==1.0 torch==2.4.0+cpu"),
    ),
    "the table's exclude-newer": Fault(
        index=DATED, table='exclude-newer = "2024-01-01"', ask=["app"], broken=["app 1.0"], verdict=Works("lib==1.0")
    ),
    "the table's as-of": Fault(
        index=DATED, table='as-of = "2024-01-01"', ask=["app"], broken=["app 1.0"], verdict=Works("lib==1.0")
    ),
    "the table's pre": Fault(
        index=[*APP_AND_LIB, wheel("lib 2.0rc1")],
        table="pre = true",
        ask=["app"],
        broken=["app 1.0"],
        verdict=Works("lib==2.0rc1"),
    ),
    "R12: the table grants indexes": Fault(
        index=[wheel("acme-ops 1.0"), build("2.0")],
        installed=[TORCH],
        files={"granted.toml": ACME},
        table='indexes = ["granted.toml"]',
        ask=["acme-ops"],
        verdict=Works("acme-ops==2.0"),
        differs={"setup": Works("acme-ops==1.0", untouched="wheels.acme.example")},
    ),
    "R12: the table grants patch": Fault(
        index=[wheel("app 1.0", code="limit = 1")],
        catalog=ACME + PATCH,
        table="patch = true",
        ask=["app"],
        verdict=Works("app==1.0", holds={"app/__init__.py": "limit = 2"}),
        differs={"setup": Works("app==1.0", holds={"app/__init__.py": "limit = 1"}, untouched="raise-the-limit")},
    ),
    "R12: the table grants community": community_grant("community = true"),
    "R12: the table grants allow-source": community_grant('allow-source = ["Fans"]'),
}
