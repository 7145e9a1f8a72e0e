#!/bin/sh
# Leaves the job's exit status where status.sh looks. Snakemake fills this in, so braces are doubled.
cd "${{PBS_O_WORKDIR:-.}}" || exit
({exec_job})
status=$?
id=${{SLURM_JOB_ID:-${{LSB_JOBID:-${{PBS_JOBID:-$JOB_ID}}}}}}
mkdir -p .snakemake/exits
[ "$status" = 0 ] && word=success || word=failed
touch ".snakemake/exits/${{id%%.*}}.$word"
exit "$status"
