# Proves an export.
#
# In:  results/{kind}/{dataset}/{recipe}/, and a model or a device's results
# Out: results/scores/{score}/

from tensormill.plan.exports import REPORT_UPDATE, RESULT
from tensormill.plan.scoring import CHECK, OUTPUTS, SCORE_RESULT


rule scores:
    """Work out every entry under `scores`."""
    input:
        by_name(plan.scores.targets),


rule get_outputs:
    input:
        marker(plan.scores.outputs),
        # New tensors run a model again, and new labels alone do not.
        by_name(plan.scores.source),
        export=plan.ancient_unless_stale(plan.scores.export, plan.scores.outputs),
        given=by_name(plan.scores.given),
    output:
        OUTPUTS,
    log:
        "logs/scores/{score}/outputs.log",
    benchmark:
        "benchmarks/scores/{score}.tsv"
    conda:
        env(plan.scores.outputs)
    threads: by_name(plan.scores.threads)
    resources:
        mem_mb=doubling(needs.outputs_mem_mb),
        runtime=doubling(plan.scores.outputs_runtime),
    params:
        python=plan.python,
        script=by_name(plan.scores.script),  # collect_results.py, or a run_*.py for a model
        fingerprint=fingerprint(plan.scores.outputs),
        request=request(
            plan.scores.outputs,
            "timm",
            "task",
            "classifies",
            "output",
            "batch",
            "accept",
            "inside",
            "max_entries",
            "result",
        ),
    message:
        "Getting the outputs for {wildcards.score}"
    shell:
        "{params.python} {params.script} --export {input.export:q} --given {input.given:q} "
        "--out {output:q} --request {params.request:q} --log {log:q}"


rule write_score:
    input:
        marker(plan.scores.step),
        exports=by_name(plan.scores.exports),
        outputs=by_name(plan.scores.all_outputs),
        given=by_name(plan.scores.all_given),
    output:
        manifest=Path(SCORE_RESULT, "manifest.json"),
        score=report(
            Path(SCORE_RESULT, "score.json"), category="Scores", labels={"name": "{score}"}
        ),
    log:
        "logs/scores/{score}/score.log",
    conda:
        "../envs/scores.yaml"
    resources:
        mem_mb=doubling(plan.scores.score_mem_mb),
        runtime=doubling(plan.scores.score_runtime),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.scores.step),
        request=request(plan.scores.step, "runs", "max_entries", "proofs"),
    message:
        "Scoring {wildcards.score}"
    shell:
        "{params.python} scoring/write_score.py --exports {input.exports:q} "
        "--outputs {input.outputs:q} --given {input.given:q} --result {output.manifest:q} "
        "--request {params.request:q} --log {log:q}"


# Apart from write_score, so that a score which fails the run is kept.
rule check_score:
    input:
        marker(plan.scores.check),
        score=Path(SCORE_RESULT, "manifest.json"),
    output:
        CHECK,
    log:
        "logs/scores/{score}/check.log",
    localrule: True
    conda:
        "../envs/sources.yaml"
    params:
        python=plan.python,
        request=request(plan.scores.check),
    message:
        "Checking {wildcards.score}"
    shell:
        "{params.python} scoring/check_score.py --score {input.score:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"


# Parity and score jobs add themselves to the report. This is for a score that leaves the config.
rule update_report:
    input:
        marker(plan.exports.report_update),
        export=Path(RESULT, "manifest.json"),
    output:
        REPORT_UPDATE,
    log:
        "logs/{kind}/{dataset}/{recipe}/report.log",
    localrule: True
    conda:
        "../envs/images.yaml"
    params:
        python=plan.python,
        request=request(plan.exports.report_update, "proofs"),
    message:
        "Updating the report of {wildcards.dataset}/{wildcards.recipe}"
    shell:
        "{params.python} scoring/update_report.py --export {input.export:q} --out {output:q} "
        "--request {params.request:q} --log {log:q}"
