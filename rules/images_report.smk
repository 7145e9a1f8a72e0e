# Draws an export's report. Parity and score jobs add their results to it as they finish.
#
# In:  results/images/{dataset}/{recipe}/, and the staged source
# Out: report.html in that folder

from tensormill.plan.images import RESULT


rule write_report:
    input:
        export=Path(RESULT, "manifest.json"),
        source=lookup_plan(plan.images.staged),
    output:
        report(
            Path(RESULT, "report.html"),
            category="Images",
            labels={"dataset": "{dataset}", "recipe": "{recipe}"},
        ),
    log:
        "logs/images/{dataset}/{recipe}/report.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        run=plan.command(plan.images.report),
        # A page has no receipt, so Snakemake compares this for us.
        fingerprint=lookup_plan(lambda **names: plan.images.report(**names).fingerprint),
    message:
        "Drawing the report of {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.run} --export {input.export:q} --source {input.source:q} --log {log:q}"
