# Computes or adopts features, splits task databases, and puts them in a MetaD2A data folder.
#
# In:  staged datasets and databases
# Out: results/meta/{name}/

from tensormill.plan.meta import (
    ADOPTED,
    META_MANIFEST,
    NETWORK,
    PACKED,
    SET_LISTING,
    SET_SHARD,
    SPLITS,
)


rule meta:
    """Make every data folder under `meta`."""
    input:
        by_name(plan.meta.targets),


rule fetch_network:
    input:
        marker(plan.meta.network),
        weights=by_name(plan.meta.staged_weights),
    output:
        NETWORK,
    log:
        "logs/meta/{name}/network.log",
    localrule: True  # it may download the weights
    conda:
        env(plan.meta.network)
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.network),
        request=request(plan.meta.network, "timm", "size", "insides", "max_entries"),
    message:
        "Loading the network of {wildcards.name}"
    shell:
        "{params.python} meta/fetch_network.py --weights {input.weights:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"


rule read_raw_set:
    input:
        marker(plan.meta.listing),
        sources=by_name(plan.meta.staged_set),
        class_map=by_name(plan.meta.staged_class_map),
    output:
        SET_LISTING,
    log:
        "logs/meta/{name}/{set_name}/read.log",
    conda:
        "../envs/meta.yaml"
    resources:
        mem_mb=doubling(4000),
        runtime=doubling(30),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.listing),
        request=request(
            plan.meta.listing,
            "name",
            "format",
            "part",
            "level",
            "class_order",
            "insides",
            "max_entries",
        ),
    message:
        "Reading {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/read_raw_set.py --sources {input.sources:q} "
        "--classmap {input.class_map:q} --out {output:q} --request {params.request:q} "
        "--log {log:q}"


rule extract_features:
    input:
        marker(plan.meta.shard),
        sources=by_name(plan.meta.staged_set),
        listing=SET_LISTING,
        network=NETWORK,
    output:
        temp(SET_SHARD),
    log:
        "logs/meta/{name}/{set_name}/shard-{shard}-of-{shards}.log",
    benchmark:
        "benchmarks/meta/{name}/{set_name}/shard-{shard}-of-{shards}.tsv"
    conda:
        env(plan.meta.shard)
    resources:
        mem_mb=doubling(plan.meta.shard_mem_mb),
        runtime=doubling(plan.meta.shard_runtime),
        gpu=by_name(plan.meta.gpus),
    params:
        python=plan.python,
        request=request(
            plan.meta.shard,
            "name",
            "mean",
            "std",
            "insides",
            "batch_size",
            "device",
            "max_pixels",
            "shard",
            "shards",
        ),
    message:
        "Features of {wildcards.name}/{wildcards.set_name}, shard {wildcards.shard}/{wildcards.shards}"
    shell:
        "{params.python} meta/extract_features.py --sources {input.sources:q} "
        "--listing {input.listing:q} --network {input.network:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"


rule pack_features:
    input:
        marker(plan.meta.packed),
        listing=SET_LISTING,
        network=NETWORK,
        shards=by_name(plan.meta.shards),
    output:
        PACKED,
    log:
        "logs/meta/{name}/{set_name}/pack.log",
    conda:
        "../envs/meta.yaml"
    resources:
        mem_mb=doubling(needs.pack_mem_mb),
        runtime=doubling(needs.pack_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.packed),
        request=request(plan.meta.packed, "name", "skip"),
    message:
        "Packing {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/pack_features.py --listing {input.listing:q} "
        "--network {input.network:q} --shards {input.shards:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"


rule adopt_features:
    input:
        marker(plan.meta.adopted),
        sources=by_name(plan.meta.staged_set),
    output:
        ADOPTED,
    log:
        "logs/meta/{name}/{set_name}/adopt.log",
    conda:
        "../envs/meta.yaml"
    resources:
        mem_mb=doubling(5000),
        runtime=doubling(15),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.adopted),
        request=request(plan.meta.adopted, "name", "insides", "max_entries"),
    message:
        "Checking the features of {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/adopt_features.py --sources {input.sources:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"


rule split_tasks:
    input:
        marker(plan.meta.splits),
        sources=by_name(plan.meta.staged_database),
        classes=by_name(plan.meta.task_classes),
    output:
        SPLITS,
    log:
        "logs/meta/{name}/split-{role}.log",
    # A mistake in the database should show before hours of features are computed.
    priority: 1
    conda:
        "../envs/meta.yaml"
    resources:
        mem_mb=doubling(2000),
        runtime=doubling(15),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.splits),
        request=request(plan.meta.splits, "role", "split", "beside", "insides", "max_entries"),
    message:
        "Splitting the {wildcards.role} tasks of {wildcards.name}"
    shell:
        "{params.python} meta/split_tasks.py --sources {input.sources:q} "
        "--classes {input.classes:q} --out {output:q} --request {params.request:q} --log {log:q}"


rule assemble_meta:
    input:
        marker(plan.meta.result),
        pieces=by_name(plan.meta.pieces),
    output:
        report(META_MANIFEST, category="Meta-datasets", labels={"name": "{name}"}),
    log:
        "logs/meta/{name}/assemble.log",
    conda:
        "../envs/meta.yaml"
    resources:
        mem_mb=doubling(needs.assemble_mem_mb),
        runtime=doubling(needs.assemble_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.result),
        request=request(plan.meta.result, "entry"),
    message:
        "Assembling {wildcards.name}"
    shell:
        "{params.python} meta/assemble_meta.py --pieces {input.pieces:q} --result {output:q} "
        "--request {params.request:q} --log {log:q}"
