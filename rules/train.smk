# Runs the user's training commands.
#
# In:  staged data, other stages' results, and the user's code
# Out: results/train/{name}/, with a folder for each run

from tensormill.plan.training import TRAINING


rule train:
    """Give every entry under `train` a complete run."""
    input:
        lookup_plan(plan.training.targets),


# The runs are not outputs, so that Snakemake never deletes one. These two only point at a run.
rule run_training:
    input:
        plan.redo_if_stale(plan.training.step),
        lookup_plan(plan.training.inputs),
    output:
        manifest=Path(TRAINING, "manifest.json"),
        summary=report(
            Path(TRAINING, "summary.json"), category="Training", labels={"name": "{name}"}
        ),
    log:
        "logs/train/{name}.log",
    # A second try would start from nothing, at the user's cost.
    retries: 0
    conda:
        lookup_plan(plan.training.conda)
    threads: lookup_plan(plan.training.threads)
    resources:
        **needs(planned(plan.training.memory_mb), planned(plan.training.minutes)),
        gpu=lookup_plan(plan.training.gpus),
    params:
        # With `output`, Snakemake does not compare it.
        run=lambda wildcards, output: lookup_plan(plan.training.command)(wildcards),
    message:
        "Training {wildcards.name}"
    shell:
        "exec {params.run} --manifest {output.manifest:q} --log {log:q}"
