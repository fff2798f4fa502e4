# Each stage lists the code that it imports, the params that it is handed, and its files. Tests check all three.
stages:
  prepare_captions:
    cmd: python -m stages.prepare_captions
    params: [data]
    deps: [
      stages/prepare_captions.py, stages/__init__.py, bridgelib, stages/preparation.py,
    ]
    outs:
      - data/corpus/captions
      - data/demo/scenes
      - data/unpacked/captions
      - data/machines/prepare_captions.json
      - .links/caption-source: &link {cache: false, persist: true} # see stages/harness/links.py
      - .links/caption-images: *link

  prepare_classes:
    cmd: python -m stages.prepare_classes
    params: [data]
    deps: [
      stages/prepare_classes.py, stages/__init__.py, bridgelib, stages/preparation.py,
    ]
    outs:
      - data/corpus/classes
      - data/demo/digits
      - data/unpacked/classes
      - data/machines/prepare_classes.json
      - .links/class-source: *link
      - .links/class-images: *link
      - .links/class-names: *link

  pin_encoder:
    cmd: python -m stages.pin_encoder
    params: [encoder]
    deps: [
      conf/encoder,
      stages/pin_encoder.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/backbones/encoder.json
      - data/machines/pin_encoder.json
      - .links/encoder: *link

  pin_lm:
    cmd: python -m stages.pin_lm
    params: [lm, trust_remote_code, features, connector, prompt]
    deps: [
      conf/lm, data/corpus/captions, data/backbones/encoder.json,
      stages/pin_lm.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/backbones/lm.json
      - data/machines/pin_lm.json
      - .links/lm: *link

  language_statistics:
    cmd: python -m stages.language_statistics
    params: [lm, trust_remote_code, statistics, runtime.device, runtime.precision]
    deps: [
      conf/lm, data/backbones/lm.json,
      stages/language_statistics.py, stages/__init__.py, bridgelib, stages/language.py,
    ]
    outs:
      - data/statistics/language.safetensors
      - data/machines/language_statistics.json

  extract_captions:
    cmd: python -m stages.extract_captions
    params: [features, runtime.device, runtime.precision]
    deps: [
      data/corpus/captions/images.parquet, data/backbones/encoder.json,
      stages/extract_captions.py, stages/__init__.py, bridgelib, stages/extraction.py,
    ]
    outs:
      - data/features/captions
      - data/machines/extract_captions.json

  vision_statistics:
    cmd: python -m stages.vision_statistics
    params: [statistics, connector, runtime.device, runtime.precision]
    deps: [
      data/corpus/captions/images.parquet, data/features/captions,
      stages/vision_statistics.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/statistics/vision.safetensors
      - data/machines/vision_statistics.json

  init:
    cmd: python -m stages.init
    params: [init, connector, seed]
    deps: [
      data/statistics/language.safetensors, data/statistics/vision.safetensors,
      stages/init.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/models/initial.safetensors
      - data/machines/init.json

  align:
    cmd: python -m stages.align
    params: [align, connector, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [
      data/backbones/lm.json, data/corpus/captions, data/features/captions, data/models/initial.safetensors,
      stages/align.py, stages/__init__.py, bridgelib, stages/language.py,
    ]
    outs:
      - data/models/aligned.safetensors
      - data/results/align-curve.json
      - data/machines/align.json

  train:
    cmd: python -m stages.train
    params: [train, prompt, connector, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [
      data/backbones/lm.json, data/corpus/captions, data/features/captions, data/models/aligned.safetensors,
      stages/train.py, stages/__init__.py, bridgelib, stages/language.py,
    ]
    outs:
      - data/models/trained
      - data/results/train-curve.json
      - data/machines/train.json

  lora:
    cmd: python -m stages.lora
    params: [lora, train, prompt, connector, trust_remote_code, runtime.device, runtime.precision, seed]
    deps: [
      data/backbones/lm.json, data/corpus/captions, data/features/captions, data/models/trained,
      stages/lora.py, stages/__init__.py, bridgelib, stages/language.py,
    ]
    outs:
      - data/models/tuned
      - data/results/lora-curve.json
      - data/machines/lora.json

  evaluate_captions:
    cmd: python -m stages.evaluate_captions
    params: [decode, connector, trust_remote_code, runtime.device, runtime.precision, init, align, train, lora]
    deps: [
      data/backbones/lm.json, data/corpus/captions, data/features/captions, data/models/tuned,
      stages/evaluate_captions.py, stages/__init__.py, bridgelib, stages/language.py,
    ]
    outs:
      - data/models/captioner
      - data/results/captions.json
      - data/machines/evaluate_captions.json

  extract_classes:
    cmd: python -m stages.extract_classes
    params: [features, runtime.device, runtime.precision]
    deps: [
      data/corpus/classes/images.parquet, data/backbones/encoder.json,
      stages/extract_classes.py, stages/__init__.py, bridgelib, stages/extraction.py,
    ]
    outs:
      - data/features/classes
      - data/machines/extract_classes.json

  anchors:
    cmd: python -m stages.anchors
    params: [anchors, runtime.device, runtime.precision]
    deps: [
      data/corpus/classes, data/backbones/encoder.json,
      stages/anchors.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/features/anchors.safetensors
      - data/machines/anchors.json

  fit_adapter:
    cmd: python -m stages.fit_adapter
    params: [adapter, seed]
    deps: [
      data/corpus/classes, data/features/classes, data/features/anchors.safetensors,
      stages/fit_adapter.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/models/adapter.safetensors
      - data/machines/fit_adapter.json

  evaluate_adapter:
    cmd: python -m stages.evaluate_adapter
    params: [adapter, comparison, seed]
    deps: [
      data/corpus/classes, data/features/classes, data/features/anchors.safetensors, data/models/adapter.safetensors,
      stages/evaluate_adapter.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/models/classifier
      - data/results/classes.json
      - data/machines/evaluate_adapter.json

  report:
    cmd: python -m stages.report
    params: &all_params [
      data, encoder, lm, trust_remote_code, init, seed, features, statistics, connector, prompt, align, train, lora,
      decode, anchors, adapter, comparison, runtime,
    ]
    deps: [
      data/backbones/lm.json, data/backbones/encoder.json, data/corpus/captions, data/corpus/classes,
      data/statistics/language.safetensors, data/statistics/vision.safetensors, data/results/align-curve.json,
      data/results/train-curve.json, data/results/lora-curve.json, data/results/captions.json,
      data/results/classes.json,
      stages/report.py, stages/__init__.py, bridgelib,
    ]
    outs:
      - data/reports/report.html
      - data/reports/plots
      - data/machines/report.json
    metrics:
      - data/reports/metrics.json: {cache: false}

  track:
    cmd: python -m stages.track
    params: *all_params
    deps: [
      data/backbones/lm.json, data/backbones/encoder.json, data/corpus/captions, data/corpus/classes,
      data/results/align-curve.json, data/results/train-curve.json, data/results/lora-curve.json,
      data/reports/metrics.json, data/reports/report.html, params.yaml,
      stages/track.py, stages/__init__.py, bridgelib,
    ]
    outs:
      # `persist` keeps this out of the run cache, so an experiment that DVC restores is logged too.
      - data/tracked.txt: {persist: true}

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
