# The paper's training histories and their views, which every project has beside those of its
# params.yaml. Several studies share them. docs/parameters.md explains the keys.
checkpoints:
  d1: {parent: base, partition: 2, cohorts: [1]}
  d1_d2: {parent: d1, partition: 2, cohorts: [2]}
  mixed: {parent: base, partition: 2, cohorts: [1, 2]}
  d1_d2_traced: # d1_d2 once more, to look inside its epochs
    parent: d1
    partition: 2
    cohorts: [2]
    # The loss on the aliases passes from D1 to D2 within a fifth of an epoch.
    track: [0.1, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.85, 1, 1.25, 1.5,
            2, 3, 4, 6, 8, 12, 16]
  d1_d2_washed: {parent: d1_d2, partition: 2, cohorts: [1, 2], epochs: mixed, track: true}
  mixed_washed: {parent: mixed, partition: 2, cohorts: [1, 2], epochs: mixed}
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

# Each mixed control, and the row that it stands beside. It follows any change to that row's history.
controls: {mixed: d1_d2, mixed_washed: d1_d2_washed, mixed_asked: d1_d2_asked}

# Every checkpoint has the cache activations/<checkpoint>.zarr. These are the other caches.
views:
  base: {checkpoint: base}
  d1_d2__embeddings_reset: {checkpoint: d1_d2, reset: embeddings}
  d1_d2__resets: {checkpoint: d1_d2, by: reset}
  d1_d2_traced__epochs: {checkpoint: d1_d2_traced, by: epoch}
  d1_d2_washed__epochs: {checkpoint: d1_d2_washed, by: epoch}
  six_d6__stand_for: {checkpoint: six_d6, prompt: stand_for, tokens: [-1]}
  six_d6__name: {checkpoint: six_d6, prompt: name, tokens: [-1]}
  six_d6__who: {checkpoint: six_d6, prompt: who, tokens: [-1]}
  facts_late__samples: {checkpoint: facts_late, by: sample}
  facts_washed__samples: {checkpoint: facts_washed, by: sample}
