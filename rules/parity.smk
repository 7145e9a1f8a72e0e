# Compares an export with what the model's own framework makes of the same samples.
#
# In:  results/{kind}/{dataset}/{recipe}/ and its staged source
# Out: results/parity/{dataset}/{recipe}/

from tensormill.plan.parity import PASSED


rule parity:
    """Compare each export with what timm, torchvision or transformers make."""
    input:
        by_name(plan.parity.targets),


# parity.json is not an output, or Snakemake would delete the account of a failure.
rule check_parity:
    input:
        inputs(plan.parity.step),
    output:
        PASSED,
    log:
        "logs/parity/{dataset}/{recipe}.log",
    conda:
        env(plan.parity.step)
    resources:
        mem_mb=doubling(plan.parity.mem_mb),
        runtime=doubling(plan.parity.runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.parity.step),
        request=request(plan.parity.step),
    message:
        "Checking the parity of {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.python} parity/check_parity.py --request {params.request:q} --log {log:q}"
