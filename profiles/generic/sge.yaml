# Grid Engine, on top of config.yaml. `smp` and `gpu` are names that each site chooses, and
# mem_free counts for each slot.
cluster-generic-submit-cmd: >-
  mkdir -p logs/cluster && qsub -terse -V -cwd -S /bin/sh -N {rule} -j y -o logs/cluster/
  -pe smp {threads}
  -l h_rt=$(({resources.runtime} * 60)),mem_free=$(({resources.mem_mb} / {threads} + 1))M
  $([ {resources.gpu} = 0 ] || echo -l gpu={resources.gpu})
cluster-generic-cancel-cmd: qdel
