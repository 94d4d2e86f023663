# Everything that a study can need. Stages name their code by its fingerprint in code.json, which
# covers just the modules that they import.
vars:
  - ../params.yaml:checkpoints,views
  - stage: PYTHONPATH=src recency stage

stages:
  base:
    wdir: ..
    cmd: ${stage} base
    params:
      - code.json: [base]
      - recipe.json: [base, train.method]
    outs: [models/base]

  people:
    wdir: ..
    cmd: ${stage} people
    deps: [models/base] # so that a model that cannot run is refused before any download
    params:
      - code.json: [people]
      - recipe.json: [seed, data]
    outs: [data/people.jsonl]

  corpus:
    wdir: ..
    cmd: ${stage} corpus
    deps: [models/base, data/people.jsonl]
    params:
      - code.json: [corpus]
      - recipe.json: [seed, data]
    outs: [data/corpus]

  train:
    foreach: ${checkpoints}
    do:
      wdir: ..
      cmd: ${stage} train ${key}
      deps:
        - data/corpus
        - models/${item.parent}
      params:
        - code.json: [train]
        - recipe.json: [seed, base, train, "checkpoints.${key}"]
      outs:
        - models/${key}
        - curves/${key}.csv

  capture:
    foreach: ${checkpoints}
    do:
      wdir: ..
      cmd: ${stage} capture ${key}
      deps:
        - data/corpus
        - models/${key}
      params:
        - code.json: [capture]
        - recipe.json: [base, capture, train.softmax]
      outs:
        - activations/${key}.zarr

  view:
    foreach: ${views}
    do:
      wdir: ..
      cmd: ${stage} capture ${key}
      deps:
        - data/corpus
        - models/${item.checkpoint}
      params:
        - code.json: [capture]
        - recipe.json: [base, capture, train.softmax, "views.${key}"]
      outs:
        - activations/${key}.zarr

  measure:
    foreach:
      self_report: {first: d1_d2_asked, second: mixed_asked}
      steering: {first: d1_d2, second: d1_d2_asked}
      conflict: {first: d1_d2_contradicted, second: d1_d2}
    do:
      wdir: ..
      cmd: ${stage} measure ${key} ${item.first} ${item.second}
      deps:
        - data/corpus
        - models/${item.first}
        - models/${item.second}
      params:
        - code.json: ["measure.${key}"]
        - recipe.json: [seed, base, train.softmax]
      outs:
        - measurements/${key}.npz

  resnet:
    wdir: ..
    cmd: ${stage} resnet
    params:
      - code.json: [resnet]
      - recipe.json: [seed, vision]
    outs: [activations/resnet.zarr]

  history:
    foreach: ${checkpoints}
    do:
      wdir: ..
      cmd: ${stage} analyse ${key}
      deps:
        - activations/${key}.zarr
      params:
        - code.json: [analyse.history]
        # All that a study's stamp covers, so that a stamp is never stale.
        - &language
          recipe.json: [seed, base, data, train, capture, probe, tree]
      outs:
        - results/${key}

  core:
    wdir: ..
    cmd: ${stage} analyse core
    deps:
      - activations/d1_d2.zarr
      - activations/mixed.zarr
      - activations/base.zarr
      - activations/d1_d2__embeddings_reset.zarr
    params:
      - code.json: [analyse.core]
      - *language
    outs: [results/core]

  six_cohorts:
    wdir: ..
    cmd: ${stage} analyse six_cohorts
    deps:
      - activations/six_d6.zarr
      - activations/six_d6__stand_for.zarr
      - activations/six_d6__name.zarr
      - activations/six_d6__who.zarr
    params:
      - code.json: [analyse.six_cohorts]
      - *language
    outs: [results/six_cohorts]

  three_cohorts:
    wdir: ..
    cmd: ${stage} analyse three_cohorts
    deps:
      - activations/three_d3.zarr
      - activations/three_d2.zarr
    params:
      - code.json: [analyse.three_cohorts]
      - *language
    outs: [results/three_cohorts]

  reexposure:
    wdir: ..
    cmd: ${stage} analyse reexposure
    deps:
      - activations/three_d3.zarr
      - activations/three_d2_again.zarr
    params:
      - code.json: [analyse.reexposure]
      - *language
    outs: [results/reexposure]

  washout:
    wdir: ..
    cmd: ${stage} analyse washout
    deps:
      - activations/d1_d2_washed__epochs.zarr
    params:
      - code.json: [analyse.washout]
      - *language
    outs: [results/washout]

  statistics:
    wdir: ..
    cmd: ${stage} analyse statistics
    deps:
      - activations/d1_d2.zarr
    params:
      - code.json: [analyse.statistics]
      - *language
    outs: [results/statistics]

  balancing:
    wdir: ..
    cmd: ${stage} analyse balancing
    deps:
      - activations/d1_d2.zarr
    params:
      - code.json: [analyse.balancing]
      - *language
    outs: [results/balancing]

  datapoints:
    wdir: ..
    cmd: ${stage} analyse datapoints
    deps:
      - activations/facts_late__samples.zarr
      - activations/facts_washed__samples.zarr
    params:
      - code.json: [analyse.datapoints]
      - *language
    outs: [results/datapoints]

  self_report:
    wdir: ..
    cmd: ${stage} analyse self_report
    deps:
      - measurements/self_report.npz
    params:
      - code.json: [analyse.self_report]
      - *language
    outs: [results/self_report]

  vision:
    wdir: ..
    cmd: ${stage} analyse vision
    deps:
      - activations/resnet.zarr
    params:
      - code.json: [analyse.vision]
      - recipe.json: [seed, vision, probe]
    outs: [results/vision]

  intervention:
    wdir: ..
    cmd: ${stage} analyse intervention
    deps:
      - measurements/steering.npz
      - measurements/conflict.npz
      - activations/d1_d2_contradicted.zarr
    params:
      - code.json: [analyse.intervention]
      - *language
    outs: [results/intervention]

  origin:
    wdir: ..
    cmd: ${stage} analyse origin
    deps:
      - activations/d1_d2__resets.zarr
      - activations/one_pass.zarr
      - activations/base.zarr
    params:
      - code.json: [analyse.origin]
      - *language
    outs: [results/origin]
