# Splits task databases, and puts them with the features in a MetaD2A data folder.
#
# In:  staged databases, and the sets of meta_features.smk
# Out: results/meta/{name}/

from tensormill.plan.meta import META_MANIFEST, SPLITS


rule meta:
    """Make every data folder under `meta`."""
    input:
        lookup_plan(plan.meta.targets),


rule split_tasks:
    input:
        plan.redo_if_stale(plan.meta.splits),
        sources=lookup_plan(plan.meta.staged_database),
        classes=lookup_plan(plan.meta.task_classes),
    output:
        directory(SPLITS),
    log:
        "logs/meta/{name}/split-{role}.log",
    # A mistake in the database should show before hours of features are computed.
    priority: 1
    conda:
        "../envs/meta.yaml"
    resources:
        **needs(memory_mb=2000, minutes=15),
    params:
        run=plan.command(plan.meta.splits),
    message:
        "Splitting the {wildcards.role} tasks of {wildcards.name}"
    shell:
        "{params.run} --sources {input.sources:q} --classes {input.classes:q} "
        "--out {output:q} --log {log:q}"


rule assemble_meta:
    input:
        plan.redo_if_stale(plan.meta.result),
        pieces=lookup_plan(plan.meta.pieces),
    output:
        report(META_MANIFEST, category="Meta-datasets", labels={"name": "{name}"}),
    log:
        "logs/meta/{name}/assemble.log",
    conda:
        "../envs/meta.yaml"
    resources:
        **needs(
            memory_mb=growing(1000, 1000, gigabytes("pieces")),
            minutes=growing(10, 2, gigabytes("pieces")),
        ),
    params:
        run=plan.command(plan.meta.result),
    message:
        "Assembling {wildcards.name}"
    shell:
        "{params.run} --pieces {input.pieces:q} --manifest {output:q} --log {log:q}"
