# What to run. `null` takes the value of the model's preset; recipe.json shows the result.
# docs/parameters.md describes every key. Try one with: dvc exp run -S train.lr=1e-3

model: pythia-14m # a preset, a hub id or a folder
revision: null
preset: null # whose values fill the nulls; by default the model's own
seed: 0
studies: [core] # `recency studies` lists them; a checkpoint's name is a study too

data:
  source: null # generated, cvdb, or the path of a table
  documents: null # instead of people, a file of your own texts
  entities: null # how many people or documents
  aliases: null # letters, phrases, words, balanced, or none for a table's real names
  alias_tokens: null
  alias_pool: null # balanced: the words in each slot
  templates: null # fixed or varied
  trained_facts: null
  name_column: null
  text_column: null
  document_tokens: null # how much of each document is trained on
  # For your table's other columns. A new key needs a +, as in -S '+data.questions.team="..."'
  questions: {} # e.g. {team: "Whom did {alias} play for?"}

train:
  method: null # full or lora
  init: null # pretrained, or random: the model's shape with new weights
  optimizer: null # adafactor, adamw, sgd or lion
  lr: null
  warmup: null # steps, or below 1 their share
  schedule: null # linear, cosine or constant
  weight_decay: null
  embedding_lr_scale: null
  epochs: null
  batch_size: null
  softmax: null # full, or corpus: over the corpus's tokens only
  loss: null # all or answer
  precision: null # auto (bf16 on GPUs), float32 or bf16
  eval_entities: null
  lora:
    rank: null
    alpha: null
    dropout: null

mixed_epochs: null # for the rows below that say `epochs: mixed`

capture:
  prompt: null # mean, stand_for, name, who, meaning, refer, known, or a question with {alias}
  layers: null # all, few, or a list; negative numbers count from the end
  tokens: null
  site: null # resid, attention, mlp or neurons

probe:
  C: null
  kind: null # logistic, difference_of_means or mlp
  pool: null # mean or concatenate: read all tokens from the alias on together
  features: null # raw or standardised
  solver: null # batched or sklearn

vision:
  source: null # glyphs, an image folder, or a folder of ImageNet-32 .npz files
  classes: null
  images: null
  width: null
  epochs: null

# Where and how to compute. Changing these reruns nothing.
compute:
  device: null # auto, cpu or cuda
  jobs: null # stages at a time
  processes: null
  launcher: null
  sharding: null
  micro_batch: null
  compile: null
  scheduler: null

# Training histories of your own. A row splits the entities into `partition` cohorts and trains its
# parent on some of them. The parent is `base`, a row of yours, or one of the built-in rows that
# `recency studies --histories` lists. For example:
#   replay: {parent: d1, partition: 2, cohorts: [1, 2], repeats: [1, 3], lr: 1e-4}
checkpoints:

# Every checkpoint has the cache activations/<checkpoint>.zarr. Further caches go here, such as:
#   d1_d2__who: {checkpoint: d1_d2, prompt: who}
views:
