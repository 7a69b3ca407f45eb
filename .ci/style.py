"""Print how plain the source is, and fail if it is over a limit. Usage: python .ci/style.py [FOLDER]"""

import ast
import sys
from collections import Counter
from pathlib import Path

from radon.complexity import cc_visit
from radon.visitors import Function

MAX_COMPLEXITY = 20
MAX_MEAN_COMPLEXITY = 4.5
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def functions_in(text):
    """Return radon's measure of each function and method. ruff's C901 limits the nested ones too."""
    return [block for block in cc_visit(text) if isinstance(block, Function)]


def is_packed_assignment(node):
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)


def print_table(lines, nodes, complexities, docstrings):
    def rate(is_counted):
        return round(1000 * sum(map(is_counted, nodes)) / len([line for line in lines if line.strip()]))

    table = {
        "Lines": len(lines),
        "Mean complexity": f"{sum(complexities) / len(complexities):.2f}",
        "Functions over 10": f"{sum(value > 10 for value in complexities) / len(complexities):.1%}",
        "Functions over 20": sum(value > 20 for value in complexities),
        "Highest complexity": max(complexities),
        "x if c else y, in 1,000 lines": rate(lambda node: isinstance(node, ast.IfExp)),
        "Comprehensions, in 1,000 lines": rate(lambda node: isinstance(node, COMPREHENSIONS)),
        "a, b = x, y, in 1,000 lines": rate(is_packed_assignment),
        "Lines in a docstring": f"{sum(len(text.splitlines()) for text in docstrings) / len(docstrings):.1f}",
    }
    for name, value in table.items():
        print(f"{name:32}{value}")


def wording_faults(nodes, docstrings):
    for name, count in Counter(node.name for node in nodes if isinstance(node, ast.ClassDef)).items():
        if count > 1:
            yield f"{count} classes are named {name}."
    for text in docstrings:
        if text.startswith(("Give ", "Tell ")):
            yield f'Say "Return": {text.splitlines()[0]}'


def main(folder):
    lines, nodes, complexities, faults = [], [], [], []
    for file in sorted(folder.rglob("*.py")):
        text = file.read_text("utf-8")
        lines += text.splitlines()
        nodes += ast.walk(ast.parse(text))
        for function in functions_in(text):
            complexities.append(function.complexity)
            if function.complexity > MAX_COMPLEXITY:
                faults.append(f"{file}:{function.lineno}: {function.name} has a complexity of {function.complexity}.")
    docstrings = [text for node in nodes if isinstance(node, DOCUMENTED) and (text := ast.get_docstring(node))]
    print_table(lines, nodes, complexities, docstrings)
    if sum(complexities) > MAX_MEAN_COMPLEXITY * len(complexities):
        faults.append(f"The mean complexity is over {MAX_MEAN_COMPLEXITY}.")
    faults += wording_faults(nodes, docstrings)
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "src")))
