"""docs/alarms.md lists exactly the alarms that the code can raise."""

import ast
import re
from itertools import pairwise

from rig.site import ROOT

DAEMONS = ("gateway", "cloud_worker", "tools/offramp/hub")
# These raise an alarm under a name that they were given: a client's, or one from a `problems` method.
RELAYS = {"gateway/mqtt/client.py", "gateway/pipeline.py"}
NAMED_BY_TOPIC = "gateway/offload/results.py"


def names_in(source):
    """Each alarm's name, with * for a part that is known only at run time."""
    tree = ast.parse(source)
    constants = dict(strings_assigned_in(tree))

    def pattern(node):
        node = constants.get(ast.unparse(node), node)
        if isinstance(node, ast.JoinedStr):
            return "".join(map(pattern, node.values))
        return node.value if isinstance(node, ast.Constant) else "*"

    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            # The name follows the function, whether that is called or is handed to `partial` or `call_later`.
            words = [node.func, *node.args]
            for function, name in pairwise(words):
                if re.fullmatch(r"Client|.*alarms\.set(_for_a_while)?", ast.unparse(function)):
                    yield pattern(name)
        elif isinstance(node, ast.FunctionDef) and node.name == "problems":
            yield from {pattern(key) for key in keys_in(node) if key} - {"*"}


def strings_assigned_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            for target, value in zip(targets, values, strict=False):
                if isinstance(target, ast.Name) and isinstance(value, ast.Constant | ast.JoinedStr):
                    yield target.id, value


def keys_in(function):
    for node in ast.walk(function):
        if isinstance(node, ast.Dict):
            yield from node.keys
        elif isinstance(node, ast.DictComp):
            yield node.key
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield node.slice


def raised():
    files = [file for folder in DAEMONS for file in (ROOT / folder).rglob("*.py")]
    return {(name, str(file.relative_to(ROOT))) for file in files for name in names_in(file.read_text())}


def test_the_table_has_every_alarm_and_no_other():
    rows = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/alarms.md").read_text(), re.MULTILINE)
    assert {name for name, _ in raised()} == {re.sub("<.*?>", "*", name) for name in rows}


def test_no_alarm_hides_from_the_table_in_a_variable():
    assert {file for name, file in raised() if name == "*"} == {*RELAYS, NAMED_BY_TOPIC}
