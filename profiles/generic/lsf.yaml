# LSF 10, on top of config.yaml. Add your site's -q and -P. The job's number is cut out of
# "Job <123> is submitted", for bkill.
cluster-generic-submit-cmd: >-
  mkdir -p logs/cluster &&
  sh -c 'said=$(bsub "$@") && echo "$said" | sed -n "s/^Job <\([0-9]*\)>.*/\1/p"' bsub
  -J {rule} -o logs/cluster/%J.out -n {threads} -W {resources.runtime}
  -M {resources.mem_mb}MB -R "span[hosts=1] rusage[mem={resources.mem_mb}MB]"
  $([ {resources.gpu} = 0 ] || echo -gpu num={resources.gpu})
cluster-generic-cancel-cmd: bkill
