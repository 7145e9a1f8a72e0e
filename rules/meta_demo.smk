# Makes up the inputs that the shipped config.yaml names under `meta`. No data is downloaded.
#
# Out: work/demo/meta/

from tensormill.plan.meta import DEMO_INPUTS


rule make_demo_meta:
    output:
        images=Path(DEMO_INPUTS, "Imagenet32_train.zip"),
        weights=Path(DEMO_INPUTS, "untrained.pth"),
        database=Path(DEMO_INPUTS, "collected_database.pt"),
    log:
        "logs/demo/meta.log",
    localrule: True
    conda:
        "../envs/torch.yaml"
    params:
        run=plan.command(plan.meta.demo),
        fingerprint=lookup_plan(lambda: plan.meta.demo().fingerprint),
    message:
        "Making up the meta demo's inputs"
    shell:
        "{params.run} --images {output.images:q} --weights {output.weights:q} "
        "--database {output.database:q} --log {log:q}"
