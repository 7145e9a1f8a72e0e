# Uploads runs and results.
#
# In:  any result folder
# Out: its copy in a bucket or a folder, and a receipt in work/publish/

from tensormill.plan.publishing import PUBLISHABLE, PUBLISH_LOG, PUBLISHED


rule publish:
    """Upload every entry under `publish`, and every training that has a `publish` key."""
    input:
        by_name(plan.publishing.targets),


rule publish_failed:
    """Upload the logs and partial outputs of unfinished runs. No training is started."""
    input:
        by_name(plan.publishing.failed_targets),


rule publish_result:
    input:
        inputs(plan.publishing.step),
    output:
        PUBLISHED,
    log:
        PUBLISH_LOG,
    benchmark:
        "benchmarks/publish/{what}/{name}.tsv"
    wildcard_constraints:
        what="|".join(PUBLISHABLE),
    localrule: True  # compute nodes may have no network
    conda:
        env(plan.publishing.step)
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.publishing.step),
        request=request(plan.publishing.step),
    message:
        "Publishing {wildcards.name}"
    shell:
        "{params.python} training/publish_result.py --request {params.request:q} --log {log:q}"
