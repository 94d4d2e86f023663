# What to run. `null` takes the value of the model's preset; recipe.json shows the result.
# docs/parameters.md describes every key. Try one with: dvc exp run -S train.lr=1e-3

model: pythia-14m # a preset, a hub id or a folder
revision: null
preset: null # whose values fill the nulls; by default the model's own
seed: 0
studies: [core] # `recency studies` lists them; a checkpoint's name is a study too

data:
  source: null # generated, cvdb, or the path of a table
  entities: null
  aliases: null # letters, phrases, words or balanced
  alias_tokens: null
  alias_pool: null # balanced: the words in each slot
  templates: null # fixed or varied
  trained_facts: null
  name_column: null
  questions: {} # for your table's other columns, e.g. {team: "Whom did {alias} play for?"}

train:
  method: null # full or lora
  optimizer: null # adafactor, adamw, sgd or lion
  lr: null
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

probe:
  C: null
  kind: null # logistic or difference_of_means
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

# The tree of training histories. A row splits the entities into `partition` cohorts and trains
# its parent on some of them. Only the rows that the listed studies need are trained. A row can
# also repeat cohorts and set its own rate, as in {cohorts: [1, 2], repeats: [1, 3], lr: 1e-4}.
checkpoints:
  d1: {parent: base, partition: 2, cohorts: [1]}
  d1_d2: {parent: d1, partition: 2, cohorts: [2]}
  mixed: {parent: base, partition: 2, cohorts: [1, 2]}
  d1_d2_washed: {parent: d1_d2, partition: 2, cohorts: [1, 2], epochs: mixed, track: true}
  d1_d2_asked: {parent: d1_d2, partition: 2, cohorts: [1, 2], task: self_report}
  mixed_asked: {parent: mixed, partition: 2, cohorts: [1, 2], task: self_report}
  d1_d2_contradicted: {parent: d1_d2, partition: 2, cohorts: [1], task: contradiction}
  three_d1: {parent: base, partition: 3, cohorts: [1]}
  three_d2: {parent: three_d1, partition: 3, cohorts: [2]}
  three_d3: {parent: three_d2, partition: 3, cohorts: [3]}
  three_d2_again: {parent: three_d3, partition: 3, cohorts: [2]}
  six_d1: {parent: base, partition: 6, cohorts: [1]}
  six_d2: {parent: six_d1, partition: 6, cohorts: [2]}
  six_d3: {parent: six_d2, partition: 6, cohorts: [3]}
  six_d4: {parent: six_d3, partition: 6, cohorts: [4]}
  six_d5: {parent: six_d4, partition: 6, cohorts: [5]}
  six_d6: {parent: six_d5, partition: 6, cohorts: [6]}
  facts_early: {parent: base, partition: 2, cohorts: [1, 2], facts: early}
  facts_late: {parent: facts_early, partition: 2, cohorts: [1, 2], facts: late}
  facts_washed: {parent: facts_late, partition: 2, cohorts: [1, 2], epochs: mixed}
  one_pass: {parent: base, partition: 24, cohorts: all, epochs: 1, order: sequential, decay: false}

# Every checkpoint has the cache activations/<checkpoint>.zarr. These are the other caches.
views:
  base: {checkpoint: base}
  d1_d2__embeddings_reset: {checkpoint: d1_d2, reset: embeddings}
  d1_d2__resets: {checkpoint: d1_d2, by: reset}
  d1_d2_washed__epochs: {checkpoint: d1_d2_washed, by: epoch}
  six_d6__stand_for: {checkpoint: six_d6, prompt: stand_for, tokens: [-1]}
  six_d6__name: {checkpoint: six_d6, prompt: name, tokens: [-1]}
  six_d6__who: {checkpoint: six_d6, prompt: who, tokens: [-1]}
  facts_late__samples: {checkpoint: facts_late, by: sample}
  facts_washed__samples: {checkpoint: facts_washed, by: sample}
