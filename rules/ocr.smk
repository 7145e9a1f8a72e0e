# Checks PaddleOCR fine-tunings, and repairs their files.
#
# In:  a staged folder with a PaddleOCR config and its data; the demo's is made here
# Out: results/ocr/{name}/

from tensormill.plan.ocr import DEMO_SIGNS, OCR, OCR_MANIFEST


rule ocr:
    """Run every preflight under `ocr`."""
    input:
        lookup_plan(plan.ocr.targets),


# report.json, lines.tsv and fixed/ are not outputs: Snakemake would delete them after a failure,
# which is when they are needed. The plan watches them instead.
rule preflight_ocr:
    input:
        plan.redo_if_stale(plan.ocr.result),
        staged=lookup_plan(plan.ocr.staged),
    output:
        manifest=OCR_MANIFEST,
        summary=report(
            Path(OCR, "summary.txt"), category="PaddleOCR preflights", labels={"name": "{name}"}
        ),
    log:
        "logs/ocr/{name}.log",
    benchmark:
        "benchmarks/ocr/{name}.tsv"
    conda:
        plan.env(plan.ocr.result)
    threads: 8
    resources:
        **needs(memory_mb=4000, minutes=30),
    params:
        run=plan.command(plan.ocr.result),
    message:
        "Checking the fine-tuning {wildcards.name}"
    shell:
        "{params.run} --staged {input.staged:q} --manifest {output.manifest:q} --log {log:q}"


rule make_demo_signs:
    output:
        DEMO_SIGNS,
    log:
        "logs/demo/signs.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        run=plan.command(plan.ocr.demo),
        fingerprint=lookup_plan(lambda: plan.ocr.demo().fingerprint),
    message:
        "Drawing the demo's signs"
    shell:
        "{params.run} --out {output:q} --log {log:q}"
