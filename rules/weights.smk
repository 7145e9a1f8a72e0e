# Converts TensorFlow checkpoints.
#
# In:  a checkpoint where it is, or a staged archive; the demo's is made here
# Out: results/weights/{conversion}/

from tensormill.plan.weights import DEMO_CHECKPOINT, WEIGHTS


rule weights:
    """Convert every checkpoint under `weights`."""
    input:
        lookup_plan(plan.weights.targets),


# The weight files are not outputs: the config decides which there are, and Snakemake would delete
# good ones before knowing whether the new ones succeed. The plan watches them instead.
rule convert_weights:
    input:
        plan.redo_if_stale(plan.weights.result),
        lookup_plan(lambda conversion: [local(p) for p in plan.weights.made_by_rule(conversion)]),
        staged=lookup_plan(plan.weights.staged),
    output:
        manifest=Path(WEIGHTS, "manifest.json"),
        tensors=report(
            Path(WEIGHTS, "tensors.tsv"), category="Weights", labels={"name": "{conversion}"}
        ),
    log:
        "logs/weights/{conversion}.log",
    benchmark:
        "benchmarks/weights/{conversion}.tsv"
    conda:
        plan.env(plan.weights.result)
    resources:
        **needs(memory_mb=4000, minutes=30),
    params:
        run=plan.command(plan.weights.result),
    message:
        "Converting {wildcards.conversion}"
    shell:
        "{params.run} --staged {input.staged:q} --out {output.manifest:q} --log {log:q}"


rule make_demo_checkpoint:
    output:
        DEMO_CHECKPOINT,
    log:
        "logs/demo/checkpoint.log",
    localrule: True
    conda:
        "../envs/weights.yaml"
    params:
        run=plan.command(plan.weights.demo),
        # A zip has no receipt, so Snakemake compares this for us.
        fingerprint=lookup_plan(lambda: plan.weights.demo().fingerprint),
    message:
        "Making the demo checkpoint"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
