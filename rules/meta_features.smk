# Computes a dataset's features, or takes them from an existing bylabel.pt.
#
# In:  staged sources
# Out: work/meta/{name}/sets/{set_name}/packed or adopted

from tensormill.plan.meta import ADOPTED, NETWORK, PACKED, SET_LISTING, SET_SHARD


rule fetch_network:
    input:
        plan.redo_if_stale(plan.meta.network),
        weights=lookup_plan(plan.meta.staged_weights),
    output:
        directory(NETWORK),
    log:
        "logs/meta/{name}/network.log",
    localrule: True  # it may download the weights
    conda:
        plan.env(plan.meta.network)
    params:
        run=plan.command(plan.meta.network),
    message:
        "Loading the network of {wildcards.name}"
    shell:
        "{params.run} --weights {input.weights:q} --out {output:q} --log {log:q}"


rule read_raw_set:
    input:
        plan.redo_if_stale(plan.meta.listing),
        sources=lookup_plan(plan.meta.staged_set),
        class_map=lookup_plan(plan.meta.staged_class_map),
    output:
        directory(SET_LISTING),
    log:
        "logs/meta/{name}/{set_name}/read.log",
    conda:
        "../envs/meta.yaml"
    resources:
        **needs(memory_mb=4000, minutes=30),
    params:
        run=plan.command(plan.meta.listing),
    message:
        "Reading {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.run} --sources {input.sources:q} --classmap {input.class_map:q} "
        "--out {output:q} --log {log:q}"


rule extract_features:
    input:
        plan.redo_if_stale(plan.meta.shard),
        sources=lookup_plan(plan.meta.staged_set),
        listing=SET_LISTING,
        network=NETWORK,
    output:
        temp(directory(SET_SHARD)),
    log:
        "logs/meta/{name}/{set_name}/shard-{shard}-of-{shards}.log",
    benchmark:
        "benchmarks/meta/{name}/{set_name}/shard-{shard}-of-{shards}.tsv"
    conda:
        plan.env(plan.meta.shard)
    resources:
        **needs(
            memory_mb=planned(plan.meta.shard_memory_mb),
            minutes=growing(
                15, planned(plan.meta.minutes_a_million), a_shard(millions("listing"))
            ),
        ),
        gpu=lookup_plan(plan.meta.gpus),
    params:
        run=plan.command(plan.meta.shard),
    message:
        "Features of {wildcards.name}/{wildcards.set_name}, shard {wildcards.shard}/{wildcards.shards}"
    shell:
        "{params.run} --sources {input.sources:q} --listing {input.listing:q} "
        "--network {input.network:q} --out {output:q} --log {log:q}"


rule pack_features:
    input:
        plan.redo_if_stale(plan.meta.packed),
        listing=SET_LISTING,
        network=NETWORK,
        shards=lookup_plan(plan.meta.shards),
    output:
        directory(PACKED),
    log:
        "logs/meta/{name}/{set_name}/pack.log",
    conda:
        "../envs/meta.yaml"
    resources:
        **needs(
            memory_mb=growing(1000, 4000, millions("listing")),
            minutes=growing(10, 5, millions("listing")),
        ),
    params:
        run=plan.command(plan.meta.packed),
    message:
        "Packing {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.run} --listing {input.listing:q} --network {input.network:q} "
        "--shards {input.shards:q} --out {output:q} --log {log:q}"


rule adopt_features:
    input:
        plan.redo_if_stale(plan.meta.adopted),
        sources=lookup_plan(plan.meta.staged_set),
    output:
        directory(ADOPTED),
    log:
        "logs/meta/{name}/{set_name}/adopt.log",
    conda:
        "../envs/meta.yaml"
    resources:
        **needs(memory_mb=5000, minutes=15),
    params:
        run=plan.command(plan.meta.adopted),
    message:
        "Checking the features of {wildcards.name}/{wildcards.set_name}"
    shell:
        "{params.run} --sources {input.sources:q} --out {output:q} --log {log:q}"
