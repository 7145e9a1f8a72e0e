# Checks PaddleOCR fine-tunings, and repairs their files.
#
# In:  a staged folder with a PaddleOCR config and its data
# Out: results/ocr/{name}/

from tensormill.plan.ocr import OCR, OCR_MANIFEST


rule ocr:
    """Run every preflight under `ocr`."""
    input:
        by_name(plan.ocr.targets),


# report.json, lines.tsv and fixed/ are not outputs: Snakemake would delete them after a failure,
# which is when they are needed. The plan watches them instead.
rule preflight_ocr:
    input:
        inputs(plan.ocr.step),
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
        env(plan.ocr.step)
    threads: 8
    resources:
        mem_mb=doubling(4000),
        runtime=doubling(30),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.ocr.step),
        request=request(plan.ocr.step),
    message:
        "Checking the fine-tuning {wildcards.name}"
    shell:
        "{params.python} ocr/preflight_ocr.py --request {params.request:q} --log {log:q}"
