"""What an object file means, whichever way the compiler happened to lay it out."""

import hashlib
import re
import subprocess

from elftools.elf.elffile import ELFFile

# gcc orders its debug strings by a hash table that also held the names which it left out.
_WHERE = re.compile(rb"\(offset: \w+\)|, offset: \w+|DW_AT_comp_dir.*|: /\S+/\.build$", re.M)
_OF_STRINGS = re.compile(r"(\.rela)?\.debug_(str|line_str|info|line)")


def meaning_of(path):
    """By section. Debug info that names strings is decoded."""
    with path.open("rb") as file:
        found = {
            section.name: hashlib.sha256(section.data()).hexdigest()
            for section in ELFFile(file).iter_sections()
            if not _OF_STRINGS.fullmatch(section.name)
        }
    decoded = subprocess.check_output(["readelf", "-W", "--debug-dump=info,rawline", path])
    return found | {"debug info": hashlib.sha256(_WHERE.sub(b"", decoded)).hexdigest()}
