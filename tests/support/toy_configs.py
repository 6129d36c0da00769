"""Derived configs, on the toy kernel and on trees of a few files."""

import textwrap

from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.prepare.config.derive import derived_kernels
from tests.support.toy_builds import kernels

EXTRA = "drivers/extra-dev.c"


def derived(repo, *config, **options):
    return derived_kernels(kernels(repo, *config, **options))


class Files(TreeFiles):
    """In memory, for what needs no search."""

    def __init__(self, texts):
        self._texts = {name: textwrap.dedent(text) for name, text in texts.items()}

    def fetch(self, paths):
        pass

    fetch_named = fetch


def config(words):
    return {word.partition("=")[0]: word.partition("=")[2] or "y" for word in words.split()}
