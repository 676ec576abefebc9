"""Read what an ELF file asks of the dynamic loader, without loading it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.elffile import ELFFile

MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le", "EM_S390": "s390x"}
MOST_ENTRIES, LONGEST_STRING = 4096, 65536  # far above any real file's, so that a damaged one cannot hold us up
STRINGS = ("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH")


class DamagedBinary(Exception):
    """The file starts like an ELF file, and cannot be read as one."""


@dataclass(frozen=True)
class Binary:
    path: Path
    machine: str  # as `platform.machine()` names it, else as ELF does
    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[Path, ...]  # its RUNPATH, or else its RPATH, with $ORIGIN filled in


def read_binary(path: Path) -> Binary | None:
    """None if it is no ELF file, such as a linker script. Only the headers are read, so its size does not matter."""
    if not path.is_file():  # opening a pipe would block
        return None
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        try:
            elf = ELFFile(file)
            strings = _dynamic_strings(elf, file)
        except (ELFError, OSError, OverflowError, ValueError) as error:
            raise DamagedBinary(f"{path} is damaged: {error}") from error
    folders = ":".join(strings["DT_RUNPATH"] or strings["DT_RPATH"])
    folders = folders.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(path.parent))
    return Binary(
        path=path,
        machine=MACHINES.get(elf["e_machine"], str(elf["e_machine"])),
        soname=next(iter(strings["DT_SONAME"]), None),
        needed=tuple(strings["DT_NEEDED"]),
        search_path=tuple(Path(os.path.normpath(folder)) for folder in folders.split(":") if folder),
    )


def _dynamic_strings(elf: ELFFile, file: IO[bytes]) -> dict[str, list[str]]:
    """By the program headers, as the loader does. `iter_segments` would also parse every section's hash table."""

    def table(layout: Any, offset: int, count: int) -> list[Any]:
        return [struct_parse(layout, file, offset + n * layout.sizeof()) for n in range(min(count, MOST_ENTRIES))]

    segments = table(elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phnum"])
    loaded = [segment for segment in segments if segment.p_type == "PT_LOAD"]
    if any(segment.p_offset + segment.p_filesz > elf.stream_len for segment in loaded):
        raise ValueError("it is cut short")
    entries = []
    if dynamic := next((segment for segment in segments if segment.p_type == "PT_DYNAMIC"), None):
        entries = table(elf.structs.Elf_Dyn, dynamic.p_offset, dynamic.p_filesz // elf.structs.Elf_Dyn.sizeof())
    address = next((entry.d_val for entry in entries if entry.d_tag == "DT_STRTAB"), -1)
    holder = next((one for one in loaded if one.p_vaddr <= address < one.p_vaddr + one.p_filesz), None)
    strings: dict[str, list[str]] = {tag: [] for tag in STRINGS}
    for entry in entries:
        if entry.d_tag == "DT_NULL":
            break
        if entry.d_tag in strings:
            if holder is None:
                raise ValueError("it has no string table")
            file.seek(holder.p_offset + address - holder.p_vaddr + entry.d_val)
            text, end, _ = file.read(LONGEST_STRING).partition(b"\0")
            if not end:
                raise ValueError("a name in it has no end")
            strings[entry.d_tag].append(os.fsdecode(text))
    return strings
