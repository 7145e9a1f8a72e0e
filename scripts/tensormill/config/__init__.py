"""The schema of config.yaml. For the Snakefile and the CLI; never imported inside a job."""
