# Makes every location in the config ready to read.
#
# In:  a folder, a file or an archive
# Out: work/sources/{source}/, with an archive's content under files/

from tensormill.plan.sources import STAGED


rule stage:
    """Check and unpack every location."""
    input:
        lookup_plan(plan.sources.targets),


rule stage_source:
    input:
        plan.redo_if_stale(plan.sources.step),
        # Such a path is the user's, so a module's prefix does not apply to it.
        lookup_plan(lambda source: [local(path) for path in plan.sources.made_by_rule(source)]),
    output:
        directory(STAGED),
    log:
        "logs/sources/{source}.log",
    benchmark:
        "benchmarks/sources/{source}.tsv"
    conda:
        "../envs/sources.yaml"
    params:
        run=plan.command(plan.sources.step),
    message:
        "Staging {wildcards.source}"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
