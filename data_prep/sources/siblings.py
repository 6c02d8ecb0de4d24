"""Images that their names show to belong together."""

import re
import sys
from collections import defaultdict

from ...common.errors import UserError, some_of
from .files import compiled
from .listing import Entry

ROBOFLOW = re.compile(r"(.+?)(?:_[a-z]{3,4})?\.rf\.[0-9a-f]+", re.I)
AUGMENTOR = re.compile(r".*?_original_(.+)\.[a-z]{3,4}_[0-9a-f-]{36}\.", re.I)
CHANGE = (
    r"(?:aug(?:ment(?:ed|ation))?|[hv]?flip[a-z]*|mirror(?:ed)?|rot(?:at(?:ed?|ion))?|copy"
    r"|crop(?:ped)?|(?:new)?\d+deg[a-z]*|blur(?:red)?|nois[ey]|bright(?:ness)?|zoom(?:ed)?)"
    r"(?:[ _-]?\d{1,3})?"
)
CHANGED = re.compile(rf"(?:{CHANGE}[ _-]+)*(.+?)(?:[ _-]+{CHANGE})*", re.I)
HINT = re.compile(r"\.rf\.|_original_|aug|flip|mirror|rot|copy|crop|deg|blur|nois|bright|zoom")
MOST_SIBLINGS = 50  # More than this share a name such as `image`, and not an original.


def grouped(entries: list[Entry], pattern: str) -> list[Entry]:
    """With the group that `pattern` finds in each file's name, or in its path if it has a slash."""
    expression = compiled(pattern, "--group-pattern")
    texts = [entry.path if "/" in pattern else entry.path.rpartition("/")[2] for entry in entries]
    found = (expression.search(text) for text in texts)
    groups = [(match[min(1, expression.groups)] or "") if match else "" for match in found]
    if not any(groups):
        raise UserError(
            f"--group-pattern matches no file. Write it for names like {some_of(texts[:3])}."
        )
    return [
        entry._replace(group=sys.intern(group.casefold()) or entry.group)
        for entry, group in zip(entries, groups, strict=True)
    ]


def find_siblings(entries: list[Entry], by_label: bool, by_name: bool) -> list[list[int]]:
    """The versions that an exporter made of each image. `by_name` adds files of the same name."""
    versions: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    exported = set()
    plain = []
    for number, (path, label, *_) in enumerate(entries):
        name, scope = path.rpartition("/")[2], label if by_label else ""
        if not (by_name or HINT.search(name.lower())):
            plain.append(number)
        elif match := ROBOFLOW.match(name) or AUGMENTOR.match(name):
            versions[scope, match[1]].append(number)
            exported.add((scope, match[1]))
        elif match := CHANGED.fullmatch(_stem(name)):
            versions[scope, match[1]].append(number)
            exported |= {(scope, match[1])} if match[1] == _stem(name) else set()
    # `cat_aug_1` and `cat_aug_2` are of one image only if there is a `cat`.
    for number in plain if versions else ():
        path, label, *_ = entries[number]
        if (key := (label if by_label else "", _stem(path.rpartition("/")[2]))) in versions:
            versions[key].append(number)
            exported.add(key)
    return [versions[key] for key in exported if 1 < len(versions[key]) <= MOST_SIBLINGS]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
