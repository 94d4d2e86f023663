# `dvc repro` builds the studies that params.yaml lists, and from pipeline/dvc.yaml only what they
# need. PYTHONPATH makes a queued experiment run its own copy of the code.
vars:
  - stage: PYTHONPATH=src recency stage

stages:
  recipe:
    cmd: ${stage} recipe
    deps: [params.yaml, src]
    params:
      - pipeline/watch.yaml: [outside_inputs]
    outs:
      - recipe.json: {cache: false, persist: true}
      - code.json: {cache: false, persist: true}

  study:
    foreach: ${studies}
    do:
      cmd: ${stage} publish ${item}
      deps:
        - results/${item}
      params:
        - code.json: [publish]
      outs:
        - figures/${item}
      metrics:
        - metrics/${item}.json: {cache: false}

plots:
  - results/core/grid.csv: {template: pipeline/grid.json, x: token, y: accuracy}
  - curves/d1.csv: &curves {template: pipeline/curves.json, x: epoch, y: value}
  - curves/d1_d2.csv: *curves
  - curves/mixed.csv: *curves
