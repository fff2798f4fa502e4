data:
  captions: demo     # demo, null to skip this task, or a caption file or folder (docs/data.md)
  images: null       # the images' folder, where it cannot be told from the table
  classes: demo      # demo, null, a folder with one folder a class, or a table of image,label[,split]
  class_names: null  # a table of label,name, for labels that do not read well
  unlabelled: null   # a folder or table of more images like those of the classes, without labels
  limit: null        # at most this many images a split, a seeded sample; null for all
  on_error: stop     # stop or skip, for missing or unreadable images and rows that cannot be used
  seed: 0            # of the splits, the sample and the demo's scenes
  layout: auto       # auto, or folders to take the folders as they are, and pass over any table among them
  text_files: auto   # in an image's .txt file, lines makes each line a caption, and whole the file; or auto
  group_copies: true # keep a photo and its copies in one split; false for a benchmark that shares images on purpose
  columns:           # a table's column names, where they are not the usual ones
    image: null     # usually image, file_name or path
    caption: null   # usually caption, answer or text
    question: null  # usually question or prompt
    label: null     # usually label or class
    split: null     # usually split

encoder: siglip2-224     # a preset in conf/encoder, a hub id or a folder
lm: smollm2-135m         # a preset in conf/lm, a hub id or a folder
trust_remote_code: false # whether the language model may run code from its own repository
init: portal             # portal, random, a captioner bundle's folder, or a pretrained model such as smolvlm-256m
seed: 0                  # of the start, the order of batches and the adapter's shots

features:
  layer: null      # an index into the encoder's hidden states, such as -2; null is after the final LayerNorm
  max_patches: 576 # NaFlex only: the most patches an image gets
  square: false    # NaFlex only: squash every image to a square grid

statistics:
  images: 1000 # training images that PORTAL measures
  rank: 512    # principal axes that it matches

# A setting that is `auto` follows from the start and the texts. docs/methods.md lists the values.
connector:
  kind: mlp    # pixel shuffle, Linear, GELU, Linear; docs/extending.md shows how to add another
  tokens: full # full, or low for two thirds of each side
  shuffle: 2   # each block of this many patches a side becomes one token
  keep: auto   # the share of the tokens that is left once like ones are merged; 1 merges none
  hidden: null # width of the hidden layer; null is 1536, or the language model's width if that is more

prompt:
  text: auto          # follows the image, in rows that have no question of their own
  chat_template: true # use the tokenizer's chat template, if it has one; a pretrained start always does
  learned: true       # train offsets on the prompt's embeddings; a pretrained start never does

align:
  epochs: auto # passes of lexical alignment; 0 turns it off
  lr: 0.001    # peak learning rate

train:
  epochs: auto                    # passes through the frozen language model; the best by val loss is kept
  lr: 0.001                       # the connector's peak learning rate
  prompt_lr: 0.01                 # the learned prompt's
  weight_decay: 0.05              # on the connector's matrices
  dropout: auto                   # share of an image's features that each step leaves out
  token_clip: 2.0                 # limit on a soft token's gradient, in medians of its image's; null for none
  batch_size: auto                # images a step, each with its texts, over all processes
  max_tokens: null                # tokens in one pass, which a larger step is split into; null fits the device
  activation_checkpointing: false # compute each layer twice, and keep far less in memory
  mixed_modes: 0.5                # share of the steps that use the other token mode, so that both work

lora:
  epochs: auto          # passes of a second stage that also tunes the language model; 0 keeps it frozen
  rank: auto            # of the change to each matrix; a bundle that has LoRA keeps its own
  lr: auto              # peak learning rate
  connector_share: auto # the connector's rate in this stage, as a share of that; 0 keeps it frozen

decode:
  beams: auto         # 1 is greedy
  length_penalty: 1.0 # higher favours longer captions
  max_tokens: null    # null is the longest training caption's length
  batch_size: null    # images at once; fewer save memory; null fits the device
  guidance: 1.5       # how far captions favour the words that the image suggests; 0 turns that off
  rerank: false       # let SigLIP choose among more beams: better captions, in several times the time

anchors:
  templates: # a class's anchor is the mean over these, with its name for {}
    - a photo of a {}.
    - this is a photo of {}.
    - "{}"

adapter:
  shots: null       # at most this many training images a class; null for all
  tuned: true       # fit the adapter in closed form; false fits it by descent, with the last three here
  rank: null        # the most it may be; null is the number of classes if tuned, else 8
  weight_decay: 1.0 # pull toward the identity
  epochs: 300       # full-batch steps
  lr: 0.01          # learning rate

comparison:
  seeds: 3    # draws of the shots
  classes: 25 # at most this many, a seeded sample, so that the time stays bounded
  baselines: [fixed_defaults, full, linear_probe, clip_adapter, tip_adapter, gda] # beside zero-shot

runtime:
  device: auto    # auto, cpu, cuda or mps
  precision: auto # int8, bf16 or fp32; auto is the fastest of these that the hardware has
  processes: 1    # ranks on this machine, one for each GPU (docs/scale.md); changing it runs no finished work again
