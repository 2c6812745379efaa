"""NTIRE's first track is the "challenge" track. Users' commands, files and scripts also call it "synthetic".

These two functions translate, where a name comes in or goes out. Nothing else knows the second word.
"""


def own_name(spelling: str) -> str:
    """A track, a task or a recipe as it was typed or stored, in the word that the code uses."""
    return "challenge" if spelling == "synthetic" else spelling


def stored_name(name: str) -> str:
    """The spelling in the config file and in `--json`, on which scripts rely."""
    return "synthetic" if name == "challenge" else name
