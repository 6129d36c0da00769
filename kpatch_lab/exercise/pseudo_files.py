"""The names of the files in proc, sysfs and debugfs that changed source may stand behind."""

import re
from collections.abc import Mapping, Sequence

from kpatch_lab.source.c.changed_code import ChangedCode
from kpatch_lab.source.changes import Blame

_NAME = r"([A-Za-z_][\w.-]{0,60})"
_DEFINITIONS = re.compile(
    rf"""\b(?:proc_create\w*|debugfs_create_(?!dir)\w+|trace(?:fs)?_create_file|REG|ONE)
            \s*\(\s*"{_NAME}"
        | \.procname\s*=\s*"{_NAME}"
        | \b(?:\w*_ATTR(?:_ADMIN)?(?:_R[OW]|_WO)?|module_param\w*)\s*\(\s*{_NAME}""",
    re.X | re.A,
)
# The name may stand in a macro or a table, apart from the call that takes it.
_MAKES_FILES = re.compile(r"\b(proc_create|debugfs_create|sysfs_create|register_\w*sysctl)")
_LITERAL = re.compile(rf'"(?:[\w.-]+/)*{_NAME}"', re.A)
_MOST_NAMES = 60
# Under KASAN, a walk through all of them takes half a minute.
_DIRECTORIES = {
    r"proc_create|\b(REG|ONE)\(": ("/proc/self/", "/proc"),
    r"procname|register_\w*sysctl": ("/proc/sys/",),
    r"debugfs_create": ("/sys/kernel/debug/",),
    r"trace(fs)?_create_file": ("/sys/kernel/tracing/",),
    r"module_param": ("/sys/module/",),
    r"_ATTR\w*\s*\(|sysfs_create": ("/sys", "/sys/kernel/slab/kmalloc-64/"),
}


def directories_of(texts: Mapping[str, str]) -> list[str]:
    """Where to look for the files."""
    return [
        directory
        for pattern, directories in _DIRECTORIES.items()
        if any(re.search(pattern, text) for text in texts.values())
        for directory in directories
    ]


def pseudo_files(
    texts: Mapping[str, str], added: Blame, code: Sequence[ChangedCode]
) -> tuple[list[str], list[str]]:
    """Those that the change itself points to, and the others of the changed files."""
    touched: list[str] = []
    others: list[str] = []
    for path, text in texts.items():
        rows = enumerate(text.split("\n"), 1)
        new = "\n".join(row for number, row in rows if number in added.get(path, ()))
        functions = [unit.name for unit in code if unit.path == path]
        if _MAKES_FILES.search(text):
            touched += _LITERAL.findall(new)
        for found in _DEFINITIONS.finditer(text):
            name = found[found.lastindex or 0]
            statement = text[found.start() :].partition(";")[0].partition("}")[0]
            is_served = any(name in own or own in statement for own in functions)
            (touched if is_served or found[0] in new else others).append(name)
    names = list(dict.fromkeys(touched + others))[:_MOST_NAMES]
    count = len(set(touched))
    return names[:count], names[count:]
