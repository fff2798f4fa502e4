# What earlier releases wrote into a project, by which `bridgelib upgrade` tells it from the user's own.

# Entries of `deps` and `outs` in bridgelib's stages
paths: [bridgelib, .links, conf/encoder, conf/lm, params.yaml, stages/harness, data/models/adapter.safetensors]

# Lines of dvc.yaml and of the ignore lists
lines:
  - "# Each stage lists the code that it imports, the params that it is handed, and its files. Tests check all three."
  - "# The stages run, and depend on, a copy of the installed library, which this keeps up to date."
  - "# see stages/harness/links.py"
  - "# Git keeps the links to your files. Without this line, DVC would add the files behind them too."
  - /.links/*/*
  - "# The copy of the installed library"
  - /bridgelib

# Defaults of 0.1.0 that have changed. A setting that still has one follows the new default.
defaults:
  {prompt.text: Describe the image., align.epochs: 6, train.epochs: 3, train.batch_size: 8, train.max_tokens: 2048,
   train.mixed_modes: 0.0, lora.epochs: 0, lora.rank: 8, lora.lr: 0.0005, decode.beams: 3, decode.batch_size: 64,
   adapter.shots: 16}

# Whole files, by the first 12 digits of each released version's SHA-256
files:
  conf/encoder/siglip2-224.yaml: ["2592eb0987f4"]
  conf/encoder/siglip2-naflex.yaml: ["1fe70efba587"]
  conf/lm/jais3-0.9b.yaml: ["95a678811bcc"]
  conf/lm/smollm2-135m-instruct.yaml: ["6230ac38ac58"]
  conf/lm/smollm2-135m.yaml: ["0b01e30e1b6b"]
  stages/__init__.py: ["83036eb3a395"]
  stages/align.py: ["bd1f0d58040f"]
  stages/anchors.py: ["8490740a7c40"]
  stages/copy_library.py: ["67b8bfe91444"]
  stages/evaluate_adapter.py: ["752f2f1d8b88"]
  stages/evaluate_captions.py: ["9b9c4b4777ab"]
  stages/extract_captions.py: ["07954e2caeb9"]
  stages/extract_classes.py: ["3b76068bb68c"]
  stages/extraction.py: ["791803080e44"]
  stages/fit_adapter.py: ["aaf5b4afebd5"]
  stages/follow.py: ["ceae857abc40"]
  stages/harness/__init__.py: ["f9d02659b9dd"]
  stages/harness/all_params.py: ["fe791e3e1d7c"]
  stages/harness/declaration.py: ["47bf093d9960"]
  stages/harness/git.py: ["43b5651d8e79"]
  stages/harness/launch.py: ["18621246ffae"]
  stages/harness/links.py: ["7fe76339edd9"]
  stages/harness/machine.py: ["760dfdb8f797"]
  stages/harness/paths.py: ["b985d5ce5490"]
  stages/harness/presets.py: ["aed64578ff8c"]
  stages/harness/provenance.py: ["8f60e6bcc4f5"]
  stages/harness/settings.py: ["42a4976f4f1d"]
  stages/harness/stage.py: ["2db873fc9632"]
  stages/harness/tracking.py: ["29093876b6e1"]
  stages/harness/work.py: ["bf5f24b4340b"]
  stages/init.py: ["d877f086a941"]
  stages/language.py: ["d855152ef08b"]
  stages/language_statistics.py: ["d63c1bbb2822"]
  stages/lora.py: ["7f5a02b7d077"]
  stages/pin_encoder.py: ["aa53f819b616"]
  stages/pin_lm.py: ["874f0cf26919"]
  stages/preparation.py: ["f7d14a673c7b"]
  stages/prepare_captions.py: ["ca2793faa48f"]
  stages/prepare_classes.py: ["0023a940d668"]
  stages/report.py: ["a47b54b68fda"]
  stages/track.py: ["7dd5542e0c37"]
  stages/train.py: ["b288930f869b"]
  stages/vision_statistics.py: ["d423c2188a43"]
