# These settings override any --profile, so keep them few.
__use_yte__: true
__definitions__:
  - import os
software-deployment-method: conda
# One place a user, so that every project shares its envs and a project can move.
conda-prefix: ?os.path.join(os.environ.get("TENSORMILL_HOME") or "~/.cache/tensormill", "envs")
rerun-incomplete: true
# Not `input`: fingerprints cover the inputs, and another number of shards must rerun nothing.
rerun-triggers: [mtime, params, code, software-env]
