"""Decodes the text of one kernel. Every operand becomes the number of a register."""

import re
import struct
from typing import NamedTuple

SHARED_BASE = 1024  # as in machine/memory.cpp
POISON = 2**64 - 1  # NaN in every floating-point format
SPECIAL_REGISTERS = ("%tid.x", "%laneid", "%ctaid.x", "%nctaid.x")  # as in machine/interface.cpp
NO_GUARD = -1

_COMMENT_OR_LOCATION = re.compile(r"//.*|^\s*\.loc\s.*", re.MULTILINE)
_ENTRY = re.compile(r"\.entry (\w+)\((.*?)\).*?\.reqntid (\d+).*?\{(.*)\}", re.DOTALL)
_PARAMETER = re.compile(r"\.param \.[usbf](\d+)(.*?)(\w+_param_\d+)")
_LABEL_END = re.compile(r"(?<!:):(?!:)")
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+) )?(\S+) ?(.*)")
_OPERAND_LIST = re.compile(r"\{.*?\}|\[.*?\]|[^,\s]+")
_OPERAND = re.compile(r"[^\[\]{},+|\s]+")
_CACHE_HINT = re.compile(r"\.(nc|ca|cg|cs|wb|wt|L[12]::\w+)\b")
_SCOPES = "{} \t\n"  # inline assembly opens its own, and its names are taken as global ones


class Fault(RuntimeError):
    """A kernel did what a GPU would refuse, what has no defined result, or what is not emulated."""


class Parameter(NamedTuple):
    name: str
    size: int  # in bytes
    is_pointer: bool


class Instruction(NamedTuple):
    text: str
    opcode: str
    guard: int
    guard_is_negated: bool
    first_list_size: int
    operands: list[int]


def _operand_lists(text):
    """Braces and `p|q` give a list. An address gives its base and its offset."""
    for group in _OPERAND_LIST.findall(text):
        names = _OPERAND.findall(group)
        yield [*names, "0"][:2] if group.startswith("[") else names


def _plain_opcode(opcode, lists):
    opcode = opcode.replace("::cta", "")
    if opcode.startswith(("ld.global", "st.global")):
        return _CACHE_HINT.sub("", opcode)
    if opcode.startswith("mov") and len(lists[0]) > 1:
        return opcode.replace("mov", "unpack")
    if opcode.startswith("mov") and len(lists[1]) > 1:
        return opcode.replace("mov", "pack")
    return opcode


def _literal_bits(name):
    if re.fullmatch(r"0[fF][0-9A-Fa-f]{8}", name):
        return int(name[2:], 16)
    if re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", name):
        return int(name.removesuffix("U"), 0) & POISON
    if re.fullmatch(r"-?\d+\.\d*", name):
        return int.from_bytes(struct.pack("<f", float(name)), "little")
    return None


class Program:
    def __init__(self, text):
        code = _COMMENT_OR_LOCATION.sub("", text.partition("\t.section")[0])
        self.name, parameters, threads, body = _ENTRY.search(code).groups()
        self.threads = int(threads)
        self.parameters = [
            Parameter(name, int(bits) // 8, ".ptr" in attributes)
            for bits, attributes, name in _PARAMETER.findall(parameters)
        ]
        self.registers = {name: number for number, name in enumerate(SPECIAL_REGISTERS)}
        self.instructions = []
        self._constants = {"global_smem": SHARED_BASE}
        self._declared = {"_", *SPECIAL_REGISTERS, *(parameter.name for parameter in self.parameters)}
        for statement in body.split(";"):
            self._read(statement)

    def first_values(self):
        """Of each register, before the parameters are set."""
        return [self._first_value(name) for name in self.registers]

    def _read(self, statement):
        *labels, statement = _LABEL_END.split(statement)
        for label in labels:
            self._constants[label.strip(_SCOPES)] = len(self.instructions)
        statement = " ".join(statement.lstrip(_SCOPES).split())
        if statement.startswith(".reg"):
            self._declare(statement)
        elif statement and not statement.startswith(".pragma"):
            self.instructions.append(self._decode(statement))

    def _declare(self, statement):
        """As in `.reg .b16 low, high` or `.reg .b32 %r<9>`."""
        for name, count in re.findall(r"[ ,]([%\w]+)(?:<(\d+)>)?", statement):
            self._declared |= {f"{name}{index}" for index in range(int(count))} if count else {name}

    def _decode(self, statement):
        negation, guard, opcode, operands = _INSTRUCTION.fullmatch(statement).groups()
        lists = list(_operand_lists(operands))
        return Instruction(
            statement,
            _plain_opcode(opcode, lists),
            guard=self._register(guard) if guard else NO_GUARD,
            guard_is_negated=bool(negation),
            first_list_size=len(lists[0]) if lists else 0,
            operands=[self._register(name) for names in lists for name in names],
        )

    def _register(self, name):
        return self.registers.setdefault(name, len(self.registers))

    def _first_value(self, name):
        if name in self._declared:
            return POISON
        value = self._constants.get(name, _literal_bits(name))
        if value is None:
            raise Fault(f"{self.name}: unknown operand {name}")
        return value
