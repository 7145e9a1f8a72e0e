"""What the rules run and when a result is stale. Imported by the Snakefile, never by a job."""
