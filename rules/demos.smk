# Makes up the inputs that the shipped config.yaml names. Nothing is downloaded.
#
# Out: work/demo/

from tensormill.plan.demos import DEMO_CHECKPOINT, DEMO_IMAGES, DEMO_META, DEMO_SIGNS

demos = plan.sources.demos


rule make_demo_images:
    input:
        inputs(demos.images),
    output:
        DEMO_IMAGES,
    log:
        "logs/demo/images.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        python=plan.python,
        fingerprint=fingerprint(demos.images),
        request=request(demos.images),
    message:
        "Drawing the demo images"
    shell:
        "{params.python} images/make_demo.py --request {params.request:q} --log {log:q}"


rule make_demo_checkpoint:
    input:
        inputs(demos.checkpoint),
    output:
        DEMO_CHECKPOINT,
    log:
        "logs/demo/checkpoint.log",
    localrule: True
    conda:
        "../envs/weights.yaml"
    params:
        python=plan.python,
        fingerprint=fingerprint(demos.checkpoint),
        request=request(demos.checkpoint),
    message:
        "Making the demo checkpoint"
    shell:
        "{params.python} weights/make_demo.py --request {params.request:q} --log {log:q}"


rule make_demo_signs:
    input:
        inputs(demos.signs),
    output:
        DEMO_SIGNS,
    log:
        "logs/demo/signs.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        python=plan.python,
        fingerprint=fingerprint(demos.signs),
        request=request(demos.signs),
    message:
        "Drawing the demo's signs"
    shell:
        "{params.python} ocr/make_demo.py --request {params.request:q} --log {log:q}"


rule make_demo_meta:
    input:
        inputs(demos.meta),
    output:
        images=DEMO_META[0],
        weights=DEMO_META[1],
        database=DEMO_META[2],
    log:
        "logs/demo/meta.log",
    localrule: True
    conda:
        "../envs/torch.yaml"
    params:
        python=plan.python,
        fingerprint=fingerprint(demos.meta),
        request=request(demos.meta),
    message:
        "Making up the meta demo's inputs"
    shell:
        "{params.python} meta/make_demo.py --request {params.request:q} --log {log:q}"
