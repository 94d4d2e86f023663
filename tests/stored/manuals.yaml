# Every command and Python call in the README and docs/ of releases 0.1 and 0.2, which
# tests/workflows/test_manuals.py holds today's code to. Add a release's; never remove one.
# `text: other` runs `other` for the manual's `text`, to fill in a name or to stay at toy size.

# In this order, in a built project.
project:
  - recency --version
  - recency audit --help
  - recency studies
  - recency people FILE: recency people table.csv
  - dvc exp run dvc.yaml -S ...: dvc exp run dvc.yaml -S probe.C=1
  - dvc exp show --only-changed --drop '.*(ci_|stamp|/|recipe.json).*|src|tree|params.yaml$'
  - recency compare NAME_OR_COMMIT ...: recency compare HEAD workspace
  - recency compare --all-commits
  - dvc remote add --default lab "$REMOTE"
  - git add -A && git commit -m "Run the core study"
  - dvc push
  - dvc pull --allow-missing
  - dvc repro --force pipeline/dvc.yaml:people
  - dvc repro pipeline/dvc.yaml:view@<name>: >-
      dvc repro pipeline/dvc.yaml:view@six_d6__who && test -d activations/six_d6__who.zarr
  - recency build <name>: &caches recency build six_d6__name activations/six_d6.zarr
  - recency build activations/<name>.zarr: *caches
  - -S 'studies=[core,six_cohorts]': &six dvc exp run -S 'studies=[core,six_cohorts]'
  - -S 'studies=[six_cohorts]': *six
  - -S 'studies=[...]': *six
  - recency compare --study six_cohorts
  - recency build washout vision
  - recency build NAME: recency build washout vision
  - recency compare --study washout --metric end.accuracy --metric change.value
  - recency report
  # Not from a manual: the next question needs an epoch of more than four steps.
  - dvc exp run -S 'studies=[core]' -S train.batch_size=16 pipeline/dvc.yaml:capture@d1_d2
  - python examples/new_question.py
  - |
    import recency

    data = recency.open_activations("d1_d2", repo=".", rev="HEAD")
    column = data.resid.sel(layer=2, token=8).values  # (entity, hidden)
    cohorts = data.cohort.values
  - |
    import recency

    data = recency.open_activations("d1_d2")
    recent = data.isel(entity=data.cohort.values == "D2")
    later = recent.last_step.values > recent.last_step.median().item()
    found = recency.probe(recent, later)
    print(found.accuracy, found.interval)
    recency.plot_grid(found).savefig("within_d2.png")
  - open_activations(name, repo=None, rev=None, remote=None): |
      other = recency.open_activations(name="base", repo=None, rev=None, remote=None)
  - probe(data, labels="cohort", early=None, late=None): |
      found = recency.probe(
          data=data, labels="cohort", early=None, late=None,
          groups=None, C=0.1, kind="logistic", features="standardised", seed=0,
      )
      found.estimate["ci_low"], found.cell, found.grid, found.scores, found.direction, found.bias
      recency.plot_scores(found)
      recency.plot_centroids(recency.probe(recency.open_activations("six_d6__who")))
  - controls(name=other, ...): |
      found.controls(name=other)["name"]["passed"]
  - Measurement("readers", "d1_d2"): |
      recency.Measurement("readers", "d1_d2")
  # The variants of the recipe share two runs, each as far as one cache.
  - -S data.aliases=phrases -S data.templates=varied: &natural >-
      dvc exp run -S train.batch_size=64 -S data.aliases=phrases -S data.templates=varied -S seed=1
      -S train.optimizer=lion -S capture.layers=few pipeline/dvc.yaml:capture@mixed
  - -S seed=1: *natural
  - -S train.optimizer=lion: *natural
  - -S capture.layers=few: *natural
  - -S data.aliases=balanced: &balanced >-
      git checkout HEAD -- params.yaml && sed -i.old '/ precision:/d' params.yaml &&
      dvc exp run -S data.aliases=balanced -S train.method=lora -S seed=2 -S +train.precision=bf16
      pipeline/dvc.yaml:capture@mixed
  - -S train.method=lora: *balanced
  - -S seed=2: *balanced
  - -S +train.precision=bf16: *balanced
  - git checkout HEAD -- params.yaml: *balanced

# In this order, in a folder where the two hub ids are toy models.
audits:
  - python examples/two_batches.py ships: python examples/two_batches.py ships --ships 20
  - >-
    recency audit --model ships/model --baseline-model distilbert/distilgpt2
    --entities ships/ships.csv --prompt 'The ship {entity} carries' --out ships/audit
  - recency date --probe ships/audit --model ships/model --entities ships/new.csv
  - recency date --probe audit --model tuned --entities new.csv: >-
      recency date --probe ships/audit --model ships/model --entities ships/new.csv
  - |
    import recency

    metrics = recency.audit(
        "ships/model", "ships/ships.csv", "ships/audit", baseline_model="distilbert/distilgpt2"
    )
    print(metrics["verdict"]["found"], metrics["probe"]["accuracy"])
    frame = recency.date("ships/audit", "ships/model", ["amber harbour", "quiet lantern"])
  - python examples/foldoc.py /usr/share/dictd/foldoc.dict.dz > foldoc.jsonl: >-
      python examples/foldoc.py foldoc.dict.dz > foldoc.jsonl
  - python examples/dated_documents.py foldoc.jsonl foldoc: >-
      python examples/dated_documents.py foldoc.jsonl foldoc --count 48
  - >-
    recency audit --model foldoc/shuffled --baseline-model EleutherAI/pythia-14m
    --documents foldoc/shuffled.jsonl --checkpoints foldoc/shuffled --out foldoc/first
  - >-
    recency audit --model foldoc/dated --baseline-model EleutherAI/pythia-14m
    --control-model foldoc/shuffled --documents foldoc/dated.jsonl
    --max-tokens 64 --covariate subject --bins 4 --out foldoc/second
  - python examples/power.py foldoc/first
  - |
    data = recency.capture(model, tokenizer, names, cohorts, prompt="Who is {entity}?")
  - |
    recency.log_exposures(trainer, "log.jsonl")
    trainer.train()
  - recency audit --model tuned --baseline-model base --documents log.jsonl --out audit
  - |
    import recency

    metrics = recency.audit(
        model, documents=frame, baseline_model="base", tokenizer=tokenizer, out="audit"
    )
    print(metrics["verdict"]["order"], metrics["readers"]["loss_fall"]["adjusted"])
    dated = recency.date("audit", model, documents=["A new text."], tokenizer=tokenizer)

# By the file in tests/workflows that runs them, itself or from a block of today's docs.
elsewhere:
  test_experiments.py:
    - recency plan -S model=qwen2.5-1.5b -S 'studies=[core,six_cohorts]'
    - dvc exp run -S probe.C=1
    - dvc params diff
    - dvc metrics diff
    - dvc plots diff
    - dvc exp run --queue -S seed=0,1 -S train.lr=3e-4,1e-3
    - dvc exp run --run-all
    - dvc exp show --only-changed --drop '.*(ci_|stamp|/|\.json:).*|src|params.yaml$'
    - recency compare
    - recency seeds 5: recency seeds 4
    - dvc repro --force --no-run-cache
    - dvc status
  test_sharing.py:
    - dvc remote modify lab endpointurl http://host:port: dvc remote modify lab endpointurl
    - dvc pull
    - dvc pull activations/d1_d2.zarr
    - recency probe activations/d1_d2.zarr -S probe.C=1
    - dvc exp run --pull --allow-missing -S probe.C=1
    - recency inspect activations/d1_d2.zarr
    - recency verify activations/d1_d2.zarr
    - recency verify models/d1_d2
    - recency init my-study
    - cd my-study
    - dvc repro
  test_core.py:
    - dvc exp run -S 'studies=[three_d1_again,long_d1]'
  test_plain_dvc.py:
    - recency new-study mine
    - dvc exp run -S 'studies=[core,mine]'
    - dvc add data/mine.csv
  test_all_studies.py:
    - recency build
  test_upgrade.py:
    - recency init --upgrade .
    - dvc checkout

# By the reason why CI cannot run them. Each must still parse, and its recipe resolve.
parsed:
  It downloads a model, and most of these want a GPU:
    - dvc exp run -S model=qwen2.5-1.5b
    - dvc exp run -S model=llama-3.2-1b -S compute.processes=4
    - dvc exp run -S model=pythia-14m -S preset=entities-cpu
    - -S model=llama-3.2-1b
    - -S model=qwen2.5-1.5b
    - -S model=qwen2.5-0.5b,qwen2.5-1.5b
    - -S model=entities-cpu -S data.aliases=letters
    - -S model=HuggingFaceTB/SmolLM2-135M -S preset=pythia-14m
    - make run
    - make run TORCH=cpu
    - make all
    - OMP_NUM_THREADS=1 make all
    - make replicate
    - make gpu-check
  It needs a compiler or several processes, which test_scale.py and the unit tests set up:
    - -S compute.compile=true
    - -S compute.sharding=fsdp: -S compute.processes=4 -S compute.sharding=fsdp
  It opens a fixed port, so test_scale.py starts a cluster on a free one instead:
    - dask scheduler &
    - dask worker tcp://127.0.0.1:8786 --nthreads 1 --nworkers 2 &
    - dvc exp run -S compute.scheduler=tcp://127.0.0.1:8786
  It installs software or needs an account:
    - make install
    - pip install .
    - pip install git+file:///path/to/recency
    - python -m build --wheel
    - sudo apt install dict-foldoc
    - hf auth login
  It is what runs the tests:
    - .ci/run
    - make test
    - make lint
  It rewrites this repository's own files:
    - git checkout d104ed2 -- recipe.json code.json pipeline/watch.yaml metrics
    - git commit -am "Prepare the upgrade" --allow-empty
    - git pull --no-rebase --no-edit -X ours
    - python tools/results.py
    - python -m recency.pipeline.methods  # which now asks for --same-numbers or --new-version
  It is a measurement that takes minutes, and most download a model:
    - python tests/workflows/kills.py 20
    - python tests/nulls.py
    - python benchmarks/train.py
    - python benchmarks/train.py --size smollm2 --steps 5
    - python benchmarks/train.py --size tiny --compile
    - python benchmarks/capture.py
    - python benchmarks/capture.py --lens
    - python benchmarks/probe.py --cells 18
    - python benchmarks/scale.py --every 3
    - python benchmarks/scale.py --paper --every 24
    - python benchmarks/audit.py --plain 480
    - python benchmarks/pipeline.py
    - python benchmarks/precision.py
    - python benchmarks/rehearsal.py PRESET TABLE: python benchmarks/rehearsal.py qwen2.5-0.5b t.csv
