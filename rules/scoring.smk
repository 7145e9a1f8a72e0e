# Proves an export.
#
# In:  results/images/{dataset}/{recipe}/, and a model or a device's results
# Out: results/parity/{dataset}/{recipe}/ and results/scores/{score}/

from tensormill.plan.images import RESULT
from tensormill.plan.scoring import OUTPUTS, PARITY_RESULT, SCORE_RESULT


rule parity:
    """Compare each export with timm's or torchvision's own transform."""
    input:
        lookup_plan(plan.parity.targets),


rule scores:
    """Work out every entry under `scores`."""
    input:
        lookup_plan(plan.scores.targets),


# parity.json is not an output, or Snakemake would delete the account of a failure.
rule check_parity:
    input:
        plan.redo_if_stale(plan.parity.parity),
        export=Path(RESULT, "manifest.json"),
        source=lookup_plan(plan.images.staged),
    output:
        Path(PARITY_RESULT, "manifest.json"),
    log:
        "logs/parity/{dataset}/{recipe}.log",
    conda:
        "../envs/torch.yaml"
    resources:
        **needs(
            memory_mb=growing(1500, 2000, exported("export")),
            minutes=growing(15, planned(plan.parity.minutes_a_million), exported("export")),
        ),
    params:
        run=plan.command(plan.parity.parity),
    message:
        "Checking the parity of {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.run} --export {input.export:q} --source {input.source:q} "
        "--manifest {output:q} --log {log:q}"


rule get_outputs:
    input:
        plan.redo_if_stale(plan.scores.outputs),
        # New tensors run a model again, and new labels alone do not.
        tensors=lookup_plan(plan.scores.tensors),
        export=ancient(lookup_plan(plan.scores.export)),
        given=lookup_plan(plan.scores.given),
    output:
        directory(OUTPUTS),
    log:
        "logs/scores/{score}/outputs.log",
    benchmark:
        "benchmarks/scores/{score}.tsv"
    conda:
        plan.env(plan.scores.outputs)
    threads: lookup_plan(plan.scores.threads)
    resources:
        **needs(
            memory_mb=growing(4000, 2500, exported("export")),
            minutes=growing(20, planned(plan.scores.minutes_a_million), exported("export")),
        ),
    params:
        run=plan.command(plan.scores.outputs),
    message:
        "Getting the outputs for {wildcards.score}"
    shell:
        "{params.run} --export {input.export:q} --given {input.given:q} "
        "--out {output:q} --log {log:q}"


rule write_score:
    input:
        plan.redo_if_stale(plan.scores.score),
        exports=lookup_plan(plan.scores.exports),
        outputs=lookup_plan(plan.scores.outputs_folders),
    output:
        manifest=Path(SCORE_RESULT, "manifest.json"),
        score=report(
            Path(SCORE_RESULT, "score.json"), category="Scores", labels={"name": "{score}"}
        ),
    log:
        "logs/scores/{score}/score.log",
    conda:
        "../envs/images.yaml"
    resources:
        **needs(
            memory_mb=growing(1000, 8000, exported("exports")),
            minutes=growing(10, 5, exported("exports")),
        ),
    params:
        run=plan.command(plan.scores.score),
    message:
        "Scoring {wildcards.score}"
    shell:
        "{params.run} --exports {input.exports:q} --outputs {input.outputs:q} "
        "--manifest {output.manifest:q} --log {log:q}"
