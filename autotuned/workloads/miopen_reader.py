"""MIOpenDriver commands, in a list, a shell script or the raw log of MIOPEN_ENABLE_LOGGING_CMD=1."""

import re
from collections.abc import Iterator

from autotuned.base.errors import ArgumentError
from autotuned.workloads import miopen_commands
from autotuned.workloads.lines import Lines
from autotuned.workloads.workload import Item, Workload

_PROGRAM = re.compile(r"""MIOpenDriver(?:\.exe)?["']?\s+(\w+)""")
_VERB = rf"(?:conv|bnorm)\w*|(?:{'|'.join(miopen_commands.OTHER_VERBS)})(?:b?fp\d+)?"
# Without the program's name: alone, or after a prompt, a script's $DRIVER, or the mark of a list or a table.
_BARE_VERB = re.compile(rf"""\s*(?:(?:"?\$\S*|[-*>|#]+|\d+[.):])\s*)?`?({_VERB})(?=\s+--?[^-\s\d>])""")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_SEPARATOR = re.compile(r";|\s&&?\s|\|\|")
_QUOTED_WORD = re.compile(r"""(?<=\s)(["'])([^"']+)\1(?![^\s;|&>])""")
_ESCAPED_FLAG = re.compile(r"(?<=\s-)\\(?=[!@#$%^&])")
# Where the shell's syntax begins, or that of the text around a quoted command. -# and -& are flags.
_END = re.compile(r"""\s\d?>|\s#|(?<!-)&|[|;>"'`\\]|,(?=\s*\d+\.\d)""")
_COMMENTED = "commands that begin with #, taken for comments"
_REMEMBERED_COMMANDS = 20_000
_LONGEST_COMMAND = 2_000


def read(lines: Lines, workload: Workload) -> bool:
    """Whether there was any command, tuned or not."""
    known: dict[tuple[str, bool], list[Item]] = {}
    found, first_commented = False, 0
    for line in _statements(lines):
        command = _PROGRAM.search(line) or _BARE_VERB.match(line)
        if not command:
            if line.strip():
                workload.skip("other lines")
            continue
        if line.lstrip().startswith("#"):
            is_command = line[command.end() :].lstrip().startswith("-")
            workload.skip(_COMMENTED if is_command else "other lines")
            first_commented = first_commented or lines.number * is_command
            continue
        text, logged = line[command.start(1) :], "Command [" in line
        if (items := known.get((text, logged))) is not None:
            for item in items:
                item.count += 1
            continue
        verb, *words = _words(text)
        if verb not in miopen_commands.VERBS:
            has_flags = bool(words) and words[0].startswith("-")
            workload.skip(f"{command[1]:.30} commands" if has_flags else "other lines")
            found |= has_flags
            continue
        found = True
        if len(text) > _LONGEST_COMMAND:
            raise ArgumentError(f"the command passes the limit of {_LONGEST_COMMAND} characters")
        if logged and not text.endswith("\n") and not {"-F", "--forw"}.intersection(words):
            raise ArgumentError("the log ends in the middle of a command; remove that line")
        if not (problems := miopen_commands.problems(verb, words, logged)):
            workload.skip("fused, cast or vectorised commands")
            continue
        if len(known) >= _REMEMBERED_COMMANDS:
            known.clear()
        known[text, logged] = workload.add(problems)
    if first_commented and not found:
        lines.number = first_commented
        raise ArgumentError("the commands begin with #, and were taken for comments; if that is a prompt, remove it")
    return found


def _words(command: str) -> list[str]:
    """Not shlex's: a command may stand inside quotes that began before it, and among Windows paths."""
    bare = _QUOTED_WORD.sub(lambda quoted: quoted[2].replace(" ", "_"), _ESCAPED_FLAG.sub("", command))
    return _END.split(bare, maxsplit=1)[0].split()


def _statements(lines: Lines) -> Iterator[str]:
    """Lines without colours, joined at backslashes and split between commands."""
    pending = ""
    for line in lines:
        line = pending + (_COLOURS.sub("", line) if "\x1b" in line else line)
        if line.rstrip().endswith("\\") and len(line) < _LONGEST_COMMAND and _PROGRAM.search(line):
            pending = line.rstrip()[:-1] + " "
            continue
        pending = ""
        if line.count("MIOpenDriver") > 1 and not line.lstrip().startswith("#"):
            yield from _SEPARATOR.split(line.partition(" # ")[0])
        else:
            yield line
    if pending:
        yield pending
