"""Code that the target's Python runs: 3.6 syntax, the standard library and torch only.

The proof lives here, so that wheelfit and the exported Dockerfile step run the same code:

- ``checklist`` says what is to be proved of one package, and ``proof_steps`` turns that into steps.
- ``run_steps`` runs them in a child process, and ``outcomes`` reads what became of each.
- ``judge`` says whether each passed or failed, and ``waivers`` holds the reasons why a failure may not count.
- ``proof`` joins these. All that they ask about the environment, they ask an ``Installation``.

A module here imports another by its full name within wheelfit, and by its bare name when run as a script.
"""
