# Makes every location in the config ready to read.
#
# In:  a folder, a file or an archive, here or on a server
# Out: work/sources/{source}/, with an archive's content under files/
#      work/downloads/{source}/, with a remote location's copy under files/

from tensormill.plan.remote import FETCHED
from tensormill.plan.sources import STAGED


rule stage:
    """Fetch, check and unpack every location."""
    input:
        lookup_plan(plan.sources.targets),


# The copy lies beside the output and is none itself, so that a failure leaves it to be resumed.
rule fetch_source:
    input:
        plan.redo_if_stale(plan.sources.fetching),
    output:
        directory(FETCHED),
    log:
        "logs/downloads/{source}.log",
    benchmark:
        "benchmarks/downloads/{source}.tsv"
    localrule: True
    conda:
        "../envs/storage.yaml"
    params:
        run=plan.command(plan.sources.fetching),
    message:
        "Fetching {wildcards.source}"
    shell:
        "{params.run} --out {output:q} --log {log:q}"


rule stage_source:
    input:
        plan.redo_if_stale(plan.sources.step),
        # Such a path is the user's, so a module's prefix does not apply to it.
        lookup_plan(lambda source: [local(path) for path in plan.sources.made_by_rule(source)]),
        lookup_plan(plan.sources.fetched),
    output:
        directory(STAGED),
    log:
        "logs/sources/{source}.log",
    benchmark:
        "benchmarks/sources/{source}.tsv"
    conda:
        "../envs/sources.yaml"
    resources:
        **needs(memory_mb=2000, minutes=120),
    params:
        run=plan.command(plan.sources.step),
    message:
        "Staging {wildcards.source}"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
