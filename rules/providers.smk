# Resolves a recipe through its provider, and fetches a score's model.
#
# In:  a model's name on Hugging Face or in timm, a local model, or the user's function
# Out: work/providers/{recipe}/ and work/models/{score}/

from tensormill.plan.providers import MODEL, RESOLVED


rule ask_provider:
    input:
        inputs(plan.providers.recipe),
    output:
        RESOLVED,
    log:
        "logs/providers/{recipe}.log",
    priority: 1
    localrule: True
    conda:
        env(plan.providers.recipe)
    params:
        python=plan.python_for(plan.providers.recipe),
        fingerprint=fingerprint(plan.providers.recipe),
        request=request(plan.providers.recipe),
    message:
        "Resolving the recipe {wildcards.recipe}"
    shell:
        "{params.python} recipes/resolve_recipe.py --request {params.request:q} --log {log:q}"


# Apart from get_outputs, whose node may have no network.
rule fetch_model:
    input:
        inputs(plan.scores.model),
    output:
        MODEL,
    log:
        "logs/scores/{score}/model.log",
    localrule: True
    conda:
        env(plan.scores.model)
    params:
        python=plan.python,
        fingerprint=fingerprint(plan.scores.model),
        request=request(plan.scores.model),
    message:
        "Fetching the model of {wildcards.score}"
    shell:
        "{params.python} recipes/resolve_recipe.py --request {params.request:q} --log {log:q}"
