# Slurm. docs/clusters.md shows how to name an account and a partition.
executor: slurm
jobs: 100
local-cores: 2 # for the rules that stay on this machine
retries: 2 # each asks for twice the memory and time of the try before
latency-wait: 60 # a shared disk may show a job's files late
default-resources: # for rules of your own; a job that states no memory may be given a whole node
  mem_mb: 2000
  runtime: 60

# With sacct the executor waits for ever where there is no accounting database, and for a
# cancelled job, whose state it does not know as "CANCELLED by 1000".
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
slurm-logdir: logs/slurm
