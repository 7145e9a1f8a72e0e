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
    number, problem = error.problem_mark.line, error.problem or "this is not YAML"
    nearby = "\n".join(text.split("\n")[max(number - 1, 0) : number + 1])
    if "'\\t'" in problem:
        problem, remedy = "YAML does not allow a tab here", "Use spaces."
    elif "double-quoted" in (error.context or "") and "escape" in problem:
        problem = "inside double quotes a backslash starts an escape"
        remedy = "Use single quotes or forward slashes."
    elif "constructor for the tag" in problem:
        remedy = "Such a tag can run code: write a plain value."
    else:
        remedies = (remedy for pasted, remedy in _PASTED.items() if pasted in nearby)
        remedy = next(remedies, "Correct that line or the one before it.")
    return f"line {number + 1}: {problem}. {remedy}"
