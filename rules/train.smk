# Runs the user's training commands.
#
# In:  staged data, other stages' results, and the user's code
# Out: results/train/{name}/, with a folder for each run

from tensormill.plan.training import TRAINING


rule train:
    """Give every entry under `train` a complete run."""
    input:
        by_name(plan.training.targets),


# The runs are not outputs, so that Snakemake never deletes one. These two only point at a run.
rule run_training:
    input:
        inputs(plan.training.step),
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
        by_name(plan.training.conda)
    threads: by_name(plan.training.threads)
    resources:
        mem_mb=doubling(plan.training.mem_mb),
        runtime=doubling(plan.training.runtime),
        gpu=by_name(plan.training.gpus),
    params:
        python=plan.snakemakes_python,
        fingerprint=fingerprint(plan.training.step),
        request=request(plan.training.step),
    message:
        "Training {wildcards.name}"
    shell:
        "exec {params.python} training/run_training.py --request {params.request:q} --log {log:q}"
