"""Which exercises may lead into a change, with the likeliest first."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from kpatch_lab.exercise.catalogue import Exercise, Family, make_exercise
from kpatch_lab.exercise.pseudo_files import directories_of, pseudo_files
from kpatch_lab.source.c.changed_code import ChangedCode, is_kernel_code
from kpatch_lab.source.c.files import files_matching, read_texts
from kpatch_lab.source.changes import ChangedLines
from kpatch_lab.source.store import GitStore, Source

FILES, IDLE, KUNIT, MODULE = "files", "idle", "kunit", "module"
# Any other score is the number of a path's characters that a glob spells out.
_NAMED_IN_THE_FILE, _LAST_RESORT = 1000, -1.0
_MAYBE = 0.01  # of such a score
_MOST_CALLERS, _MOST_FUNCTIONS = 200, 50


def candidates(
    catalogue: Mapping[str, Family],
    store: GitStore,
    source: Source,
    changed: ChangedLines,
    code: Sequence[ChangedCode],
    kunit_tests: Mapping[str, Sequence[str]],
) -> list[Exercise]:
    """`kunit_tests` are files, with their options."""
    texts = dict(read_texts(store, source, filter(is_kernel_code, changed.files)))
    own = {path: dict(_scores(catalogue, path, text)) for path, text in texts.items()}
    scores: dict[str, float] = {}
    for name, score in (entry for found in own.values() for entry in found.items()):
        scores[name] = max(score, scores.get(name, 0))
    # A library or a header is reached through the code that calls it.
    functions = {unit.name for unit in code if not own.get(unit.path) and unit.name != unit.path}
    of_callers = set()
    for path in _callers(store, source, functions):
        for name, score in _scores(catalogue, path, ""):
            scores[name] = max(score / 2, scores.get(name, 0))
            of_callers.add(name)

    def files_for(name: str) -> frozenset[str]:
        return frozenset(
            path for path, fits in own.items() if name in fits or (name in of_callers and not fits)
        )

    exercises = {
        name: replace(make_exercise(catalogue, name), chosen_for=files_for(name)) for name in scores
    }
    for path, options in kunit_tests.items():
        name = f"{KUNIT}:{path}"
        exercises[name] = make_exercise(catalogue, name, None, [f"{own}=M" for own in options])
        scores[name] = _NAMED_IN_THE_FILE - 1
    touched, others = pseudo_files(texts, changed.added, code)
    if touched or others:
        env = {"FILES": " ".join(touched + others), "BELOW": " ".join(directories_of(texts))}
        exercises[FILES] = make_exercise(catalogue, FILES, env)
        scores[FILES] = _NAMED_IN_THE_FILE + 1 if touched else _LAST_RESORT
    return [exercises[name] for name in sorted(scores, key=lambda name: (-scores[name], name))]


def _scores(catalogue: Mapping[str, Family], path: str, text: str) -> Iterator[tuple[str, float]]:
    for name, family in catalogue.items():
        variants = {f"{name}:{own}": variant for own, variant in family.variants.items()}
        for full_name, variant in (variants or {name: family}).items():
            if (score := _fit(variant.paths, path)) is not None:
                yield full_name, score
            elif (score := _fit(variant.maybe, path)) is not None:
                yield full_name, score * _MAYBE
        if family.each and _fit(family.each.paths, path) is not None:
            for found in family.each.pattern.finditer(text):
                yield f"{name}:{found[found.lastindex or 0]}", _NAMED_IN_THE_FILE


def _fit(globs: Iterable[str], path: str) -> int | None:
    fitting = (glob for glob in globs if _covers(glob, path))
    return max((len(re.sub(r"[*?]", "", glob)) for glob in fitting), default=None)


def _covers(glob: str, path: str) -> bool:
    """As an F: line of MAINTAINERS does."""
    if glob.endswith("/"):
        return fnmatchcase(path, f"{glob}*")
    return fnmatchcase(path, glob) and path.count("/") == glob.count("/")


def _callers(store: GitStore, source: Source, functions: Collection[str]) -> list[str]:
    if not functions:
        return []
    patterns = "\n".join(f"{name}(" for name in sorted(functions)[:_MOST_FUNCTIONS])
    files = files_matching(store, source, "-F", patterns, ["*.c"])
    # Few drivers have their hardware here.
    return sorted(files, key=lambda path: path.startswith(("arch/", "drivers/")))[:_MOST_CALLERS]
