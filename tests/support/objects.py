"""What an object file means, whichever way the compiler happened to lay it out."""

import hashlib
import re
import subprocess

from elftools.elf.constants import SH_FLAGS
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


def loaded_sections(path):
    """Of a linked file, with the sizes of its debug info."""
    found = {}
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                content = hashlib.sha256(without_build_id(section)).hexdigest()
                found[section.name] = (section["sh_addr"], section["sh_size"], content)
            elif section.name in (".debug_info", ".debug_line", ".debug_loclists"):
                found[section.name] = section["sh_size"]
    return found


def without_build_id(section):
    """It is a hash of the debug info too, which names the directory of the build."""
    data = section.data()
    for note in section.iter_notes() if section["sh_type"] == "SHT_NOTE" else ():
        if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
            data = data.replace(bytes.fromhex(note["n_desc"]), b"")
    return data
