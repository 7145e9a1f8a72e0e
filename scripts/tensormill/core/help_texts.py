"""Whether the docstrings of the config's keys are read, as the schema and `--help` need.

That takes parsing their source, which is a tenth of a short run. So the Snakefile and the jobs
turn it off, before they import any section.
"""

are_read = True
