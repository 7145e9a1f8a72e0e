"""A YAML parser's complaint, with its line and the likeliest remedy."""

import yaml

_PASTED = {
    "\uff1a": "Replace the full-width colon near it with ': '.",
    "\xa0": "Replace the no-break space near it with a plain one.",
    "```": "Remove the ``` lines around it.",
}


def explained(error: Exception, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{str(error).splitlines()[0]}. Save it as plain YAML text."
    index = error.problem_mark.line
    problem = error.problem or "this is not YAML"
    if "'\\t'" in problem:
        problem = "YAML does not allow a tab here"
        remedy = "Use spaces."
    elif "double-quoted" in (error.context or "") and "escape" in problem:
        problem = "inside double quotes a backslash starts an escape"
        remedy = "Use single quotes or forward slashes."
    elif "constructor for the tag" in problem:
        remedy = "Such a tag can run code: write a plain value."
    else:
        remedy = _remedy_near(text, index)
    return f"line {index + 1}: {problem}. {remedy}"


def _remedy_near(text: str, index: int) -> str:
    """A parser often notices a mistake only on the line after it."""
    lines = text.split("\n")[max(index - 1, 0) : index + 1]
    for pasted, remedy in _PASTED.items():
        if any(pasted in line for line in lines):
            return remedy
    return "Correct that line or the one before it."
