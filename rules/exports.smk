# Exports samples of any kind as tensors:
#   stage_source -> prepare_export -> export_shard (many) -> describe_export
#                -> list_samples --------------------------->
#
# In:  a staged source, and any label file and class list
# Out: results/{kind}/{dataset}/{recipe}/

from tensormill.plan.exports import LISTING, RESULT, SHARD, TASKS

exports = plan.exports


rule prep_bin:
    """Export every dataset under `images`, `texts` and `audio` with each of its recipes."""
    input:
        by_name(exports.targets),


rule list_samples:
    input:
        inputs(exports.listing),
    output:
        LISTING,
    log:
        "logs/{kind}/{dataset}/list.log",
    # No tensor depends on a label, but a mistake in them should show at once.
    priority: 1
    localrule: True
    conda:
        env(exports.listing)
    params:
        python=plan.python,
        fingerprint=fingerprint(exports.listing),
        request=request(exports.listing),
    message:
        "Listing and labelling {wildcards.dataset}"
    shell:
        "{params.python} {wildcards.kind}/list_samples.py "
        "--request {params.request:q} --log {log:q}"


# Unless `select` or `limit` is set, it makes its own list, so that new labels rerun no shard. Its
# output is temporary, so that the tensors and the disk are looked at before every export.
rule prepare_export:
    input:
        inputs(exports.tasks),
    output:
        temp(TASKS),
    log:
        "logs/{kind}/{dataset}/prepare-{backend}.log",
    localrule: True
    conda:
        env(exports.tasks)
    params:
        python=plan.python,
        request=request(exports.tasks),
    message:
        "Finding what to export of {wildcards.dataset}"
    shell:
        "{params.python} {wildcards.kind}/prepare_export.py "
        "--request {params.request:q} --log {log:q}"


# One job serves all of a dataset's recipes that share an env, so each sample is decoded once.
rule export_shard:
    input:
        inputs(exports.shard),
        tasks=TASKS,
    output:
        temp(SHARD),
    log:
        "logs/{kind}/{dataset}/{backend}-shard-{shard}-of-{shards}.log",
    benchmark:
        "benchmarks/{kind}/{dataset}/{backend}-shard-{shard}-of-{shards}.tsv"
    conda:
        env(exports.shard)
    threads: exports.shard_threads
    resources:
        mem_mb=doubling(needs.shard_mem_mb),
        runtime=doubling(needs.shard_runtime),
    params:
        python=plan.python,
        request=request(exports.shard),
    message:
        "Exporting {wildcards.dataset}, shard {wildcards.shard}/{wildcards.shards}"
    shell:
        "{params.python} {wildcards.kind}/export_shard.py "
        "--request {params.request:q} --log {log:q}"


# bin/ is not an output. Snakemake would delete it before the job that means to keep most of it.
rule describe_export:
    input:
        inputs(exports.result),
        listing=LISTING,
        shards=by_name(exports.shards),
    output:
        manifest=Path(RESULT, "manifest.json"),
        info=Path(RESULT, "prep_bin.info"),
        samples=Path(RESULT, "samples.tsv"),
        rejects=Path(RESULT, "rejects.tsv"),
        page=report(
            Path(RESULT, "report.html"),
            category=lambda wildcards: wildcards.kind.capitalize(),
            labels={"dataset": "{dataset}", "recipe": "{recipe}"},
        ),
    log:
        "logs/{kind}/{dataset}/{recipe}/describe.log",
    conda:
        env(exports.result)
    resources:
        mem_mb=doubling(needs.describe_mem_mb),
        runtime=doubling(needs.describe_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(exports.result),
        request=request(exports.result_with_shards),
    message:
        "Describing {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.python} {wildcards.kind}/describe_export.py "
        "--request {params.request:q} --log {log:q}"
