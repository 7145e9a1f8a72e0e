# Exports images as tensors.
#
# In:  a staged source, its listing and its labels
# Out: results/images/{dataset}/{recipe}/

from tensormill.plan.images import GATHERED, LABELS, LISTING, PREPARED, RESULT, SHARD, TIMM


rule prep_bin:
    """Export every dataset under `images` with each of its recipes."""
    input:
        lookup_plan(plan.images.targets),


rule ask_timm:
    input:
        plan.redo_if_stale(plan.images.timm),
    output:
        directory(TIMM),
    log:
        "logs/timm/{recipe}.log",
    priority: 1
    localrule: True
    conda:
        "../envs/torch.yaml"
    params:
        run=plan.command(plan.images.timm),
    message:
        "Asking timm for the recipe {wildcards.recipe}"
    shell:
        "{params.run} --out {output:q} --log {log:q}"


# Temporary, so that the tensors and the disk are looked at again before every export.
rule prepare_export:
    input:
        plan.redo_if_stale(plan.images.prepared),
        lookup_plan(plan.images.all_timm_settings),
        source=lookup_plan(plan.images.staged),
        listing=LISTING,
    output:
        temp(directory(PREPARED)),
    log:
        "logs/images/{dataset}/prepare-{decoder}.log",
    localrule: True
    conda:
        plan.env(plan.images.prepared)
    params:
        run=plan.command(plan.images.prepared),
    message:
        "Finding what to export of {wildcards.dataset}"
    shell:
        "{params.run} --source {input.source:q} --listing {input.listing:q} "
        "--out {output:q} --log {log:q}"


# One job serves all of a dataset's recipes that share an env, so each image is decoded once.
rule export_shard:
    input:
        plan.redo_if_stale(plan.images.shard),
        source=lookup_plan(plan.images.staged),
        prepared=PREPARED,
    output:
        temp(directory(SHARD)),
    log:
        "logs/images/{dataset}/{decoder}-shard-{shard}-of-{shards}.log",
    benchmark:
        "benchmarks/images/{dataset}/{decoder}-shard-{shard}-of-{shards}.tsv"
    conda:
        plan.env(plan.images.shard)
    threads: plan.one_real_core
    resources:
        **needs(1000, growing(10, 600, a_shard(millions("prepared", "tasks.json", "tasks")))),
    params:
        run=plan.command(plan.images.shard),
    message:
        "Exporting {wildcards.dataset}, shard {wildcards.shard}/{wildcards.shards}"
    shell:
        "{params.run} --source {input.source:q} --prepared {input.prepared:q} "
        "--out {output:q} --log {log:q}"


# bin/ is not an output. Snakemake would put a time stamp among the tensors, and would delete a
# good result before knowing whether the new one succeeds. The plan watches it instead.
rule gather_tensors:
    input:
        plan.redo_if_stale(plan.images.gathered),
        lookup_plan(plan.images.timm_settings),
        source=lookup_plan(plan.images.staged),
        listing=LISTING,
        shards=lookup_plan(plan.images.shards),
    output:
        directory(GATHERED),
    log:
        "logs/images/{dataset}/{recipe}/gather.log",
    localrule: True
    conda:
        plan.env(plan.images.gathered)
    params:
        run=plan.command(plan.images.gathered),
    message:
        "Gathering {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.run} --source {input.source:q} --listing {input.listing:q} "
        "--shards {input.shards:q} --out {output:q} --log {log:q}"


rule describe_export:
    input:
        plan.redo_if_stale(plan.images.result),
        source=lookup_plan(plan.images.staged),
        listing=LISTING,
        labels=LABELS,
        gathered=GATHERED,
    output:
        manifest=Path(RESULT, "manifest.json"),
        info=Path(RESULT, "prep_bin.info"),
        samples=Path(RESULT, "samples.tsv"),
        rejects=Path(RESULT, "rejects.tsv"),
    log:
        "logs/images/{dataset}/{recipe}/describe.log",
    conda:
        "../envs/images.yaml"
    resources:
        **needs(growing(600, 800, millions("listing")), growing(10, 120, millions("listing"))),
    params:
        run=plan.command(plan.images.result),
    message:
        "Describing {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.run} --source {input.source:q} --listing {input.listing:q} "
        "--labels {input.labels:q} --gathered {input.gathered:q} "
        "--manifest {output.manifest:q} --log {log:q}"
