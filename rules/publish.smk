# Uploads runs and results.
#
# In:  any result folder
# Out: its copy in a bucket or a folder, and a receipt in work/publish/

from tensormill.plan.publishing import KINDS, PUBLISH_LOG, PUBLISHED


rule publish:
    """Upload every entry under `publish`, and every training that has a `publish` key."""
    input:
        lookup_plan(plan.publishing.targets),


rule publish_failed:
    """Upload the logs and partial outputs of unfinished runs. No training is started."""
    input:
        lookup_plan(plan.publishing.failed_targets),


rule publish_result:
    input:
        plan.redo_if_stale(plan.publishing.step),
        lookup_plan(plan.publishing.inputs),
    output:
        directory(PUBLISHED),
    log:
        PUBLISH_LOG,
    benchmark:
        "benchmarks/publish/{kind}/{name}.tsv"
    wildcard_constraints:
        kind="|".join(KINDS),
    localrule: True  # compute nodes may have no network
    conda:
        "../envs/storage.yaml"
    params:
        run=plan.command(plan.publishing.step),
    message:
        "Publishing {wildcards.name}"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
