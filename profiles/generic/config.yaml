# Any scheduler that runs a script. Add a submit command: see pbs.yaml, sge.yaml and lsf.yaml.
executor: cluster-generic
jobs: 100
local-cores: 2 # for the rules that stay on this machine
retries: 2 # each asks for twice the memory and time of the try before
latency-wait: 60 # a shared disk may show a job's files late

# Without these two, Snakemake waits for ever on a job that the scheduler has killed.
jobscript: jobscript.sh
cluster-generic-status-cmd: status.sh
max-status-checks-per-second: 2

# A submit command can use only what every job has.
default-resources:
  mem_mb: 2000
  runtime: 60
  gpu: 0
