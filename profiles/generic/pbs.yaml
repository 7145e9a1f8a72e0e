# PBS Professional and OpenPBS, on top of config.yaml. Add your site's -q and -A.
cluster-generic-submit-cmd: >-
  mkdir -p logs/cluster && qsub -V -N {rule} -j oe -o logs/cluster/
  -l walltime=$(({resources.runtime} * 60))
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
cluster-generic-cancel-cmd: qdel
