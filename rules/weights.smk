# Converts checkpoints, and checks them against a target model's own weights.
#
# In:  a checkpoint where it is, or a staged archive
# Out: results/weights/{conversion}/

from tensormill.plan.weights import WEIGHTS


rule weights:
    """Convert every checkpoint under `weights`."""
    input:
        by_name(plan.weights.targets),


# The weight files are not outputs: the config decides which there are, and Snakemake would delete
# good ones before knowing whether the new ones succeed. The plan watches them instead.
rule convert_weights:
    input:
        inputs(plan.weights.step),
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
        env(plan.weights.step)
    resources:
        mem_mb=doubling(4000),
        runtime=doubling(30),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.weights.step),
        request=request(plan.weights.step),
    message:
        "Converting {wildcards.conversion}"
    shell:
        "{params.python} weights/convert_weights.py --request {params.request:q} --log {log:q}"
