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
        inputs(plan.meta.network),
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
        request=request(plan.meta.network),
    message:
        "Loading the network of {wildcards.name}"
    shell:
        "{params.python} meta/fetch_network.py --request {params.request:q} --log {log:q}"


rule read_raw_set:
    input:
        inputs(plan.meta.listing),
    output:
        SET_LISTING,
    log:
        "logs/meta/{name}/{set_name}/read.log",
    conda:
        env(plan.meta.listing)
    resources:
        mem_mb=doubling(4000),
        runtime=doubling(30),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.listing),
        request=request(plan.meta.listing),
    message:
        "Reading {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/read_raw_set.py --request {params.request:q} --log {log:q}"


rule extract_features:
    input:
        inputs(plan.meta.shard),
        listing=SET_LISTING,  # its size decides the resources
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
        request=request(plan.meta.shard),
    message:
        "Features of {wildcards.name}/{wildcards.set_name}, shard {wildcards.shard}/{wildcards.shards}"
    shell:
        "{params.python} meta/extract_features.py --request {params.request:q} --log {log:q}"


rule pack_features:
    input:
        inputs(plan.meta.packed),
        listing=SET_LISTING,  # its size decides the resources
        shards=by_name(plan.meta.shards),
    output:
        PACKED,
    log:
        "logs/meta/{name}/{set_name}/pack.log",
    conda:
        env(plan.meta.packed)
    resources:
        mem_mb=doubling(needs.pack_mem_mb),
        runtime=doubling(needs.pack_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.packed),
        request=request(plan.meta.packed),
    message:
        "Packing {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/pack_features.py --request {params.request:q} --log {log:q}"


rule adopt_features:
    input:
        inputs(plan.meta.adopted),
    output:
        ADOPTED,
    log:
        "logs/meta/{name}/{set_name}/adopt.log",
    conda:
        env(plan.meta.adopted)
    resources:
        mem_mb=doubling(5000),
        runtime=doubling(15),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.adopted),
        request=request(plan.meta.adopted),
    message:
        "Checking the features of {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.python} meta/adopt_features.py --request {params.request:q} --log {log:q}"


rule split_tasks:
    input:
        inputs(plan.meta.splits),
    output:
        SPLITS,
    log:
        "logs/meta/{name}/split-{role}.log",
    # A mistake in the database should show before hours of features are computed.
    priority: 1
    conda:
        env(plan.meta.splits)
    resources:
        mem_mb=doubling(2000),
        runtime=doubling(15),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.splits),
        request=request(plan.meta.splits),
    message:
        "Splitting the {wildcards.role} tasks of {wildcards.name}"
    shell:
        "{params.python} meta/split_tasks.py --request {params.request:q} --log {log:q}"


rule assemble_meta:
    input:
        inputs(plan.meta.result),
        pieces=users_paths(plan.meta.pieces),  # their sizes decide the resources
    output:
        report(META_MANIFEST, category="Meta-datasets", labels={"name": "{name}"}),
    log:
        "logs/meta/{name}/assemble.log",
    conda:
        env(plan.meta.result)
    resources:
        mem_mb=doubling(needs.assemble_mem_mb),
        runtime=doubling(needs.assemble_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.meta.result),
        request=request(plan.meta.result),
    message:
        "Assembling {wildcards.name}"
    shell:
        "{params.python} meta/assemble_meta.py --request {params.request:q} --log {log:q}"
