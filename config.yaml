# yaml-language-server: $schema=config.schema.json
# Relative paths start from the working directory. Every key is in tensormill's docs/config.md.

images:
  # Results go to results/images/<this name>/<recipe>/.
  demo:
    # A folder, a zip or a tar of images. A rule draws this one: put your own here.
    source: work/demo/shapes.zip
    # The long form: {url: data/val.zip, sha256: 9f86d08..., inside: images/val}

    # Each recipe gives one result folder.
    recipes: [tresnet]

    # Jobs for each recipe. The bytes never depend on it.
    shards: 4

    # An unusable image fails the run; `skip` lists it in rejects.tsv instead.
    on_error: fail

    # The .bin files' folder on the target board, for the paths in prep_bin.info.
    # info_prefix: /home/HwHiAiUser/prep_bin
