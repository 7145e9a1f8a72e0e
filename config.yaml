# yaml-language-server: $schema=config.schema.json
# Each section is optional: delete those that you do not need.
# Relative paths start from the working directory. Every key is in tensormill's docs/config.md.

images:
  # Results go to results/images/<this name>/<recipe>/.
  demo:
    # A folder, a zip or a tar of images. A rule draws this one: put your own here.
    source: work/demo/shapes.zip
    # The long form: {url: data/val.zip, sha256: 9f86d08..., inside: images/val}

    # Labels come from class folders, or from a label file or ImageNet's devkit.
    # labels: data/val_label.txt

    # Each recipe gives one result folder. `tensormill recipes` lists the presets.
    recipes: [tresnet]

    # Jobs, by default as many as the cores and the data allow. The bytes never depend on it.
    # shards: 4

    # An unusable image fails the run; `skip` lists it in rejects.tsv instead.
    on_error: fail

    # The .bin files' folder on the target board, for the paths in prep_bin.info.
    # info_prefix: /home/HwHiAiUser/prep_bin

# Texts and clips go the same way. See docs/texts.md and docs/audio.md.
# texts:
#   sst2: {source: data/dev.tsv, recipes: [bert]}
# audio:
#   libri: {source: data/test-other, recipes: [waveform]}

# Your own recipes, for the lists above.
# recipes:
#   bert: {huggingface: google-bert/bert-base-uncased, length: 128}
#   mine: {python: "prep.py:preprocess"}
#   r18: {timm: resnet18.a1_in1k}
#   big: {extends: tresnet, size: 448}

weights:
  # Results go to results/weights/<this name>/.
  demo:
    # A checkpoint's prefix, file, folder or archive. A rule makes this one: put your own here.
    source: work/demo/bert.zip

    # Any of pickle, safetensors, npz and pdparams.
    formats: [pickle, safetensors]

    # Of the pickle. 4 is quicker and smaller.
    protocol: 2

    # Names and layouts stay TensorFlow's unless you ask: see docs/weights.md.
    # drop_optimizer: true
    # preset: bert-huggingface

meta:
  # Results go to results/meta/<this name>/. A rule makes up these three inputs.
  demo:
    features:
      # A raw download, class folders or an existing bylabel.pt. Tasks' classes count in imgnet32.
      imgnet32:
        source: work/demo/meta/Imagenet32_train.zip
        class_split: {seed: 0}
    predictor: work/demo/meta/collected_database.pt
    split: {valid: 0.15, test: 0.15, seed: 0}

    # Without this line: resnet18.tv_in1k, downloaded, as MetaD2A published.
    model: {timm: test_resnet, weights: work/demo/meta/untrained.pth}
    shards: 2
    device: cpu

ocr:
  # Results go to results/ocr/<this name>/.
  demo:
    # Where the PaddleOCR config's relative paths start. A rule draws this one: put your own here.
    source: work/demo/signs.zip
    config: rec.yml

    # What you would give to train.py's -o.
    overrides: {Global.epoch_num: 200}

    # Any model but a MobileNetV3 CRNN is built from your own PaddleOCR folder.
    # checkout: ../PaddleOCR

# Your own command, for the targets `train` and `publish`. Runs go to results/train/<name>/.
# train:
#   gan:
#     data: obs://lab/cat.zip
#     command: [bash, train.sh, "{data}", "{out}"]
#     publish: obs://lab/runs/gan

# Any location may be an s3://, obs://, hf:// or https:// address. Keys come from the environment.
# storage:
#   obs: {endpoint: obs.cn-north-4.myhuaweicloud.com}
