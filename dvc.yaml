# `dvc repro` builds the studies that params.yaml lists. Their stages are in pipeline/dvc.yaml,
# which the recipe stage writes. PYTHONPATH makes a queued experiment run its own copy of the code.
# Each of those stages reads code.json, so while one of them runs, DVC refuses a second run.
vars:
  - stage: PYTHONPATH="src:$PYTHONPATH" recency stage

stages:
  recipe:
    cmd: ${stage} recipe
    always_changed: true # a table, a model folder or the installed package may have changed
    deps: [params.yaml, src]
    outs:
      - recipe.json: {cache: false, persist: true}
      - code.json: {cache: false, persist: true}

  # DVC has read the pipeline by now. This runs what the recipe stage has just added to it.
  extend:
    cmd: ${stage} extend
    params:
      - recipe.json: [studies]
    outs:
      - pipeline/pending.txt: {cache: false, persist: true}

  study:
    foreach: ${studies}
    do:
      cmd: ${stage} settle ${item}
      deps:
        - pipeline/pending.txt
        - metrics/${item}.json
      params:
        - recipe.json: [seed]
      outs:
        - pipeline/ended/${item}.txt: {cache: false} # puts the report after this study

  # DVC skips or restores the stages above, so only one that always runs can see that report.html is
  # of another recipe or branch.
  report:
    cmd: ${stage} report
    always_changed: true
    deps: [pipeline/ended]

params:
  - recipe.json
