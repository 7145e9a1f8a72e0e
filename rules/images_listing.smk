# Finds a dataset's samples and their labels.
#
# In:  a staged source, and any label file and class list
# Out: work/images/{dataset}/listing/ and labels/

from tensormill.plan.images import LABELS, LISTING


rule list_images:
    input:
        plan.redo_if_stale(plan.images.listing),
        source=lookup_plan(plan.images.staged),
    output:
        directory(LISTING),
    log:
        "logs/images/{dataset}/list.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        run=plan.command(plan.images.listing),
    message:
        "Listing the images of {wildcards.dataset}"
    shell:
        "{params.run} --source {input.source:q} --out {output:q} --log {log:q}"


rule label_images:
    input:
        plan.redo_if_stale(plan.images.labels),
        listing=LISTING,
        labels=lookup_plan(lambda dataset: plan.images.staged_labels(dataset, "labels")),
        classes=lookup_plan(lambda dataset: plan.images.staged_labels(dataset, "classes")),
    output:
        directory(LABELS),
    log:
        "logs/images/{dataset}/label.log",
    # No tensor depends on a label, but a mistake in them should show at once.
    priority: 1
    localrule: True
    conda:
        plan.env(plan.images.labels)
    params:
        run=plan.command(plan.images.labels),
    message:
        "Labelling {wildcards.dataset}"
    shell:
        "{params.run} --listing {input.listing:q} --labels {input.labels:q} "
        "--classes {input.classes:q} --out {output:q} --log {log:q}"
