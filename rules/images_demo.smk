# Makes the images that the shipped config.yaml names. Nothing is downloaded.
#
# Out: work/demo/shapes.zip

from tensormill.plan.images import DEMO_IMAGES


rule make_demo_images:
    output:
        DEMO_IMAGES,
    log:
        "logs/demo/images.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        run=plan.command(plan.images.demo),
        # A zip has no receipt, so Snakemake compares this for us.
        fingerprint=lookup_plan(lambda: plan.images.demo().fingerprint),
    message:
        "Drawing the demo images"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
