# `bridgelib upgrade` keeps the stages that you add here. docs/extending.md shows one.
stages:
  watch:
    desc: Checks the settings, and writes digests of your data, your models and each stage's code.
    cmd: python -m bridgelib stage watch
    always_changed: true
    outs: [data/watched]

  prepare_captions:
    cmd: python -m bridgelib stage prepare_captions
    params: [data.captions, data.limit, data.on_error, data.seed, data.group_copies]
    deps: [data/watched/code/prepare_captions.json, data/watched/captions.json]
    outs: [data/corpus/captions, data/demo/scenes, data/unpacked/captions, data/machines/prepare_captions.json]

  prepare_classes:
    cmd: python -m bridgelib stage prepare_classes
    params: [data.classes, data.limit, data.on_error, data.seed, data.group_copies]
    deps: [data/watched/code/prepare_classes.json, data/watched/classes.json]
    outs: [data/corpus/classes, data/demo/digits, data/unpacked/classes, data/machines/prepare_classes.json]

  pin_encoder:
    cmd: python -m bridgelib stage pin_encoder
    params: [encoder, features]
    deps: [data/watched/code/pin_encoder.json, data/watched/encoder.json]
    outs: [data/backbones/encoder.json, data/machines/pin_encoder.json]

  pin_lm:
    cmd: python -m bridgelib stage pin_lm
    params: [lm, encoder, trust_remote_code, init, features, connector, prompt, train.epochs, lora.epochs,
             decode.max_tokens, decode.rerank]
    deps: [data/watched/code/pin_lm.json, data/watched/lm.json, data/corpus/captions, data/backbones/encoder.json]
    outs: [data/backbones/lm.json, data/backbones/caption-encoder.json, data/backbones/start.json,
           data/backbones/recipe.json, data/machines/pin_lm.json]

  language_statistics:
    cmd: python -m bridgelib stage language_statistics
    params: [lm, trust_remote_code, statistics.rank, runtime.device, runtime.precision]
    deps: [data/watched/code/language_statistics.json, data/watched/lm.json, data/backbones/lm.json,
           data/backbones/start.json]
    outs: [data/statistics/language.safetensors, data/machines/language_statistics.json]

  extract_captions:
    cmd: python -m bridgelib stage extract_captions
    params: [runtime.device, runtime.precision]
    deps: [data/watched/code/extract_captions.json, data/corpus/captions/images.parquet,
           data/backbones/caption-encoder.json]
    outs: [data/features/captions, data/features/captions.json, data/machines/extract_captions.json]

  vision_statistics:
    cmd: python -m bridgelib stage vision_statistics
    params: [statistics, connector.shuffle, runtime.device, runtime.precision]
    deps: [data/watched/code/vision_statistics.json, data/corpus/captions/images.parquet, data/features/captions,
           data/backbones/start.json]
    outs: [data/statistics/vision.safetensors, data/machines/vision_statistics.json]

  init:
    cmd: python -m bridgelib stage init
    params: [init, connector, prompt.text, seed]
    deps: [data/watched/code/init.json, data/statistics/language.safetensors, data/statistics/vision.safetensors,
           data/backbones/lm.json, data/backbones/start.json, data/backbones/recipe.json]
    outs: [data/models/initial.safetensors, data/models/untuned, data/machines/init.json]

  align:
    cmd: python -m bridgelib stage align
    params: [align, connector, train.mixed_modes, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [data/watched/code/align.json, data/backbones/lm.json, data/corpus/captions/digest.json,
           data/features/captions, data/models/initial.safetensors, data/backbones/recipe.json]
    outs: [data/models/aligned.safetensors, data/results/align-curve.json, data/machines/align.json]

  train:
    cmd: python -m bridgelib stage train
    params: [train, prompt, connector, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [data/watched/code/train.json, data/backbones/lm.json, data/corpus/captions/digest.json,
           data/features/captions, data/models/aligned.safetensors, data/models/untuned,
           data/backbones/start.json, data/backbones/recipe.json]
    outs: [data/models/trained, data/results/train-curve.json, data/machines/train.json]

  lora:
    cmd: python -m bridgelib stage lora
    params: [lora, train, prompt, connector, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [data/watched/code/lora.json, data/backbones/lm.json, data/corpus/captions/digest.json,
           data/features/captions, data/models/trained, data/backbones/recipe.json]
    outs: [data/models/tuned, data/results/lora-curve.json, data/machines/lora.json]

  bundle_captioner:
    cmd: python -m bridgelib stage bundle_captioner
    params: [decode, connector, init, align, train, lora]
    deps: [data/watched/code/bundle_captioner.json, data/backbones/caption-encoder.json, data/backbones/lm.json,
           data/corpus/captions/digest.json, data/models/tuned, data/results/train-curve.json,
           data/results/lora-curve.json, data/backbones/start.json, data/backbones/recipe.json]
    outs: [data/models/captioner, data/machines/bundle_captioner.json]

  evaluate_captions:
    cmd: python -m bridgelib stage evaluate_captions
    params: [decode, connector, train.max_tokens, trust_remote_code, runtime.device, runtime.precision]
    deps: [data/watched/code/evaluate_captions.json, data/backbones/lm.json, data/corpus/captions/digest.json,
           data/features/captions, data/models/captioner, data/models/untuned, data/backbones/start.json,
           data/backbones/recipe.json]
    outs: [data/results/captions.json, data/machines/evaluate_captions.json]

  extract_classes:
    cmd: python -m bridgelib stage extract_classes
    params: [features, runtime.device, runtime.precision]
    deps: [data/watched/code/extract_classes.json, data/corpus/classes/images.parquet, data/backbones/encoder.json]
    outs: [data/features/classes, data/features/classes.json, data/machines/extract_classes.json]

  anchors:
    cmd: python -m bridgelib stage anchors
    params: [anchors, runtime.device, runtime.precision]
    deps: [data/watched/code/anchors.json, data/corpus/classes, data/backbones/encoder.json]
    outs: [data/features/anchors.safetensors, data/machines/anchors.json]

  fit_adapter:
    cmd: python -m bridgelib stage fit_adapter
    params: [adapter, seed]
    deps: [data/watched/code/fit_adapter.json, data/corpus/classes/digest.json, data/features/classes,
           data/features/anchors.safetensors]
    outs: [data/models/classifier, data/machines/fit_adapter.json]

  evaluate_adapter:
    cmd: python -m bridgelib stage evaluate_adapter
    params: [comparison, seed]
    deps: [data/watched/code/evaluate_adapter.json, data/corpus/classes/digest.json, data/features/classes,
           data/models/classifier]
    outs: [data/results/classes.json, data/machines/evaluate_adapter.json]

  report:
    cmd: python -m bridgelib stage report
    params: &all_params [data, encoder, lm, trust_remote_code, init, seed, features, statistics, connector, prompt,
                         align, train, lora, decode, anchors, adapter, comparison, runtime]
    deps: [data/watched/code/report.json, data/backbones/lm.json, data/backbones/encoder.json, data/corpus/captions,
           data/backbones/start.json, data/backbones/recipe.json,
           data/corpus/classes, data/statistics/language.safetensors, data/statistics/vision.safetensors,
           data/results/align-curve.json, data/results/train-curve.json, data/results/lora-curve.json,
           data/results/captions.json, data/results/classes.json]
    outs: [data/reports/report.html, data/reports/plots, data/reports/predictions.csv, data/machines/report.json]
    metrics:
      - data/reports/metrics.json: {cache: false}

  track:
    cmd: python -m bridgelib stage track
    params: *all_params
    deps: [data/watched/code/track.json, data/watched/own-stages.json, data/backbones/lm.json,
           data/backbones/start.json, data/backbones/recipe.json,
           data/backbones/encoder.json, data/corpus/captions/digest.json, data/corpus/classes/digest.json,
           data/results/align-curve.json, data/results/train-curve.json, data/results/lora-curve.json,
           data/reports/metrics.json, data/reports/report.html]
    outs:
      # `persist` keeps this out of the run cache, so an experiment that DVC restores is logged too.
      - data/tracked.txt: {persist: true}

artifacts:
  captioner: {path: data/models/captioner, type: model}
  classifier: {path: data/models/classifier, type: model}

plots:
  - Loss:
      x: step
      y:
        data/reports/plots/train_loss.csv: loss
        data/reports/plots/val_loss.csv: loss
      y_label: nats a token
  - Accuracy by shots:
      x: shots
      y:
        data/reports/plots/accuracy.csv: accuracy
