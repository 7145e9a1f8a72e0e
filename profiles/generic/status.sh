#!/bin/sh
# status.sh JOB prints running, success or failed. A job that has left the queue without the mark
# that jobscript.sh leaves was killed. TENSORMILL_QUEUE may name a command that lists the
# unfinished jobs, each line starting with a job's number.
number=$(printf '%s\n' "$1" | sed -n 's/^[^0-9]*\([0-9][0-9]*\).*/\1/p')
mark=.snakemake/exits/$number

answer() {
    [ "$1" = running ] || rm -f "$mark".*
    echo "$1"
    exit 0
}

queue() {
    if [ -n "${TENSORMILL_QUEUE:-}" ]; then
        sh -c "$TENSORMILL_QUEUE"
    elif command -v squeue >/dev/null; then
        squeue --me --noheader --format %i
    elif command -v bjobs >/dev/null; then
        # Without -w, a job's number is cut to seven digits.
        jobs=$(bjobs -w 2>&1) || echo "$jobs" | grep -q '^No .*job found' || return
        echo "$jobs"
    else
        qstat
    fi
}

[ -n "$number" ] || answer failed
mkdir -p .snakemake/exits
ls .snakemake/exits >/dev/null # makes an NFS client look again
[ ! -e "$mark.success" ] || answer success
[ ! -e "$mark.failed" ] || answer failed
listing=$(queue) || answer running # a busy scheduler is no verdict on the job
if printf '%s\n' "$listing" | grep -Eq "^ *$number([^0-9]|\$)"; then
    rm -f "$mark.gone"
    answer running
fi
# It may have ended since the marks were looked at, so only the second absence counts.
[ ! -e "$mark.gone" ] || answer failed
touch "$mark.gone"
answer running
