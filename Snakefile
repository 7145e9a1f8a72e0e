# tensormill: raw ML data to exactly what the next tool needs. See README.md.

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/sources.smk"
include: "rules/images_demo.smk"
include: "rules/images_listing.smk"
include: "rules/images.smk"
include: "rules/images_report.smk"
include: "rules/scoring.smk"
include: "rules/weights.smk"
include: "rules/meta_demo.smk"
include: "rules/meta_features.smk"
include: "rules/meta.smk"
include: "rules/ocr.smk"
include: "rules/train.smk"
include: "rules/publish.smk"


rule all:
    """Everything that the config describes, except `train` and `publish`."""
    input:
        lookup_plan(plan.all_targets),


onsuccess:
    plan.succeeded()


onerror:
    plan.publishing.save_failed_runs()
    plan.repeat_errors()
