# Format 6 of recency's pipeline.
# The recipe stage writes this from the studies' declarations, so edits are lost. It holds what the
# listed studies need, and what else is built and current. code.json has each stage's identity.
stages:
  base:
    wdir: ..
    cmd: PYTHONPATH="src:$PYTHONPATH" recency stage base
    params:
    - code.json: [stages.base]
    outs: [models/base]
  people:
    wdir: ..
    cmd: PYTHONPATH="src:$PYTHONPATH" recency stage people
    deps: [models/base]
    params:
    - code.json: [stages.people]
    outs: [data/people.jsonl]
  corpus:
    wdir: ..
    cmd: PYTHONPATH="src:$PYTHONPATH" recency stage corpus
    deps: [models/base, data/people.jsonl]
    params:
    - code.json: [stages.corpus]
    outs: [data/corpus]
  train:
    foreach:
      d1:
        run: train d1
        deps: [data/corpus, models/base]
        outs: [models/d1, curves/d1.csv]
      d1_d2:
        run: train d1_d2
        deps: [data/corpus, models/d1]
        outs: [models/d1_d2, curves/d1_d2.csv]
      mixed:
        run: train mixed
        deps: [data/corpus, models/base]
        outs: [models/mixed, curves/mixed.csv]
    do:
      wdir: ..
      cmd: PYTHONPATH="src:$PYTHONPATH" recency stage ${item.run}
      deps: ['${item.deps[0]}', '${item.deps[1]}']
      params:
      - code.json: ['stages.train@${key}']
      outs: ['${item.outs[0]}']
      plots:
      - ${item.outs[1]}: {template: pipeline/curves.json, x: epoch, y: value}
  capture:
    foreach:
      d1_d2:
        run: capture d1_d2
        deps: [data/corpus, models/d1_d2]
        outs: [activations/d1_d2.zarr]
      mixed:
        run: capture mixed
        deps: [data/corpus, models/mixed]
        outs: [activations/mixed.zarr]
    do:
      wdir: ..
      cmd: PYTHONPATH="src:$PYTHONPATH" recency stage ${item.run}
      deps: ['${item.deps[0]}', '${item.deps[1]}']
      params:
      - code.json: ['stages.capture@${key}']
      outs: ['${item.outs[0]}']
  view:
    foreach:
      base:
        run: capture base
        deps: [data/corpus, models/base]
        outs: [activations/base.zarr]
      d1_d2__embeddings_reset:
        run: capture d1_d2__embeddings_reset
        deps: [data/corpus, models/d1_d2]
        outs: [activations/d1_d2__embeddings_reset.zarr]
    do:
      wdir: ..
      cmd: PYTHONPATH="src:$PYTHONPATH" recency stage ${item.run}
      deps: ['${item.deps[0]}', '${item.deps[1]}']
      params:
      - code.json: ['stages.view@${key}']
      outs: ['${item.outs[0]}']
  measure__readers:
    foreach:
      d1_d2:
        run: measure readers d1_d2
        deps: [data/corpus, models/d1_d2]
        outs: [measurements/readers__d1_d2.npz]
    do:
      wdir: ..
      cmd: PYTHONPATH="src:$PYTHONPATH" recency stage ${item.run}
      deps: ['${item.deps[0]}', '${item.deps[1]}']
      params:
      - code.json: ['stages.measure__readers@${key}']
      outs: ['${item.outs[0]}']
  core:
    wdir: ..
    cmd: PYTHONPATH="src:$PYTHONPATH" recency stage analyse core
    deps: [activations/d1_d2.zarr, activations/mixed.zarr, activations/base.zarr, activations/d1_d2__embeddings_reset.zarr, measurements/readers__d1_d2.npz]
    params:
    - code.json: [stages.core]
    outs: [results/core]
  publish:
    foreach:
      core:
        run: publish core
        deps: [results/core]
        outs: [metrics/core.json, figures/core, metrics/summary/core.json]
    do:
      wdir: ..
      cmd: PYTHONPATH="src:$PYTHONPATH" recency stage ${item.run}
      deps: ['${item.deps[0]}']
      params:
      - code.json: ['stages.publish@${key}']
      outs:
      - ${item.outs[0]}: {cache: false}
      - ${item.outs[1]}
      metrics:
      - ${item.outs[2]}: {cache: false}
plots:
- ../results/core/grid.csv: {template: pipeline/grid.json}
