# Makes every location in the config ready to read.
#
# In:  a folder, a file or an archive, here or on a server
# Out: work/sources/{source}/, with an archive's content under files/
#      work/sources/{source}-in-place/, with an index of the samples that stay in their archive
#      work/downloads/{source}/, with a remote location's copy under files/

from tensormill.plan.remote import FETCHED
from tensormill.plan.sources import STAGED


rule stage:
    """Fetch, check and unpack every location, and fetch Hugging Face's models."""
    input:
        by_name(plan.sources.targets),


# The copy lies beside the output and is none itself, so that a failure leaves it to be resumed.
rule fetch_source:
    input:
        inputs(plan.sources.fetching),
    output:
        FETCHED,
    log:
        "logs/downloads/{source}.log",
    benchmark:
        "benchmarks/downloads/{source}.tsv"
    localrule: True
    conda:
        env(plan.sources.fetching)
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.sources.fetching),
        request=request(plan.sources.fetching),
    message:
        "Fetching {wildcards.source}"
    shell:
        "{params.python} sources/fetch_source.py --request {params.request:q} --log {log:q}"


rule stage_source:
    input:
        inputs(plan.sources.step),
    output:
        STAGED,
    log:
        "logs/sources/{source}.log",
    benchmark:
        "benchmarks/sources/{source}.tsv"
    conda:
        env(plan.sources.step)
    # Enough for ImageNet's training set: a zip's entry takes 650 bytes, and 0.3 ms beside its data.
    resources:
        mem_mb=doubling(2000),
        runtime=doubling(120),
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.sources.step),
        request=request(plan.sources.step),
    message:
        "Staging {wildcards.source}"
    shell:
        "{params.python} sources/stage_source.py --request {params.request:q} --log {log:q}"
