"""Prepare the docstrings for the site's reference. zensical.toml names this file."""

import re

import griffe

SHARED_ENTRY = re.compile(r"^(\w+(?:, \w+)+)((?:\n    .*)+)", re.MULTILINE)


class OneEntryPerName(griffe.Extension):
    """Repeat an entry such as "shots, seed" for each name.

    Griffe would otherwise show the first name's type and default for all of them.
    """

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = SHARED_ENTRY.sub(repeat, obj.docstring.value)


def repeat(entry):
    names, description = entry.groups()
    return "\n".join(name + description for name in names.split(", "))
