# A preset holds what differs from the paper's recipe (the defaults in schema.py). The revision
# lets it resolve offline, and the shape lets `recency plan` do the same.
- names: [pythia-14m, EleutherAI/pythia-14m]
  for_cpu: true
  revision: cf967c0a9a04383db6f7b1108d86b2962634b4ac
  shape: {parameters: 14067712, layers: 6, hidden: 128, vocabulary: 50304, body: 1189888, neurons: 512}
  params:
    data: {entities: 3600, aliases: words}
    train:
      lr: 5.0e-4
      embedding_lr_scale: 15
      epochs: 2
      batch_size: 64
      softmax: corpus
      eval_entities: 120
      lora: {rank: 32, alpha: 32}
    mixed_epochs: 6
    probe: {features: standardised}
    compute: {jobs: 2}

- names: [smollm2-135m, HuggingFaceTB/SmolLM2-135M]
  revision: &smollm2_revision 93efa2f097d58c2a74874c7e644dbc9b0cee75a2
  shape: &smollm2_shape {parameters: 134515008, layers: 30, hidden: 576, vocabulary: 49152, body: 106203456, neurons: 1536}
  params:
    data: {entities: 4800}
    train: {lr: 3.0e-4}

- names: [entities-cpu, HuggingFaceTB/SmolLM2-135M]
  for_cpu: true
  revision: *smollm2_revision
  shape: *smollm2_shape
  params:
    data: {entities: 1200, aliases: balanced, alias_pool: 40, trained_facts: 2}
    train:
      lr: 1.5e-3
      epochs: 6
      batch_size: 32
      softmax: corpus
      precision: bf16
      eval_entities: 60
    mixed_epochs: 6
    capture: {layers: few}
    probe: {C: 0.01, features: standardised}
    compute: {jobs: 2}

- names: [paper-cpu, HuggingFaceTB/SmolLM2-135M]
  for_cpu: true
  revision: *smollm2_revision
  shape: *smollm2_shape
  params:
    data: {entities: 4800}
    train: {lr: 5.0e-4, softmax: corpus, precision: bf16, eval_entities: 240}
    mixed_epochs: 3
    capture: {layers: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29]}
    probe: {C: 0.01, features: standardised}
    compute: {jobs: 2, compile: true}

- names: [learned-cpu, HuggingFaceTB/SmolLM2-135M]
  for_cpu: true
  revision: *smollm2_revision
  shape: *smollm2_shape
  params:
    data: {entities: 2400}
    train: {lr: 1.0e-3, warmup: 0.1, epochs: 10, softmax: corpus, precision: bf16, eval_entities: 240}
    mixed_epochs: 5
    capture: {layers: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29]}
    probe: {C: 0.01, features: standardised}
    compute: {jobs: 2, compile: true}

- names: [paper-135m, HuggingFaceTB/SmolLM2-135M]
  revision: *smollm2_revision
  shape: *smollm2_shape
  params:
    train: {lr: 5.0e-4, precision: bf16, eval_entities: 240}
    mixed_epochs: 3
    capture: {layers: [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29]}
    probe: {C: 0.01, features: standardised}
    compute: {jobs: 2}

- names: [qwen2.5-0.5b, Qwen/Qwen2.5-0.5B]
  revision: 060db6499f32faf8b98477b0a26969ef7d8b9987
  shape: {parameters: 494000000, layers: 24, hidden: 896, vocabulary: 151936, body: 358000000, neurons: 4864}
  params:
    data: {source: cvdb}

- names: [qwen2.5-1.5b, Qwen/Qwen2.5-1.5B]
  revision: 8faed761d45a263340a0528343f099c05c9a4323
  shape: {parameters: 1544000000, layers: 28, hidden: 1536, vocabulary: 151936, body: 1310000000, neurons: 8960}
  params:
    data: {source: cvdb}

- names: [qwen2.5-3b, Qwen/Qwen2.5-3B]
  revision: 3aab1f1954e9cc14eb9509a215f9e5ca08227a9b
  shape: {parameters: 3086000000, layers: 36, hidden: 2048, vocabulary: 151936, body: 2775000000, neurons: 11008}
  params:
    data: {source: cvdb}

- names: [llama-3.2-1b, meta-llama/Llama-3.2-1B]
  revision: 4e20de362430cd3b72f300e6b0f18e50e7166e08
  shape: {parameters: 1236000000, layers: 16, hidden: 2048, vocabulary: 128256, body: 973000000, neurons: 8192}
  params:
    data: {source: cvdb}

- names: [llama-3.1-8b-lora, meta-llama/Llama-3.1-8B]
  revision: d04e592bb4f6aa9cfee91e2e20afa771667e1d4b
  shape: {parameters: 8030000000, layers: 32, hidden: 4096, vocabulary: 128256, body: 6979000000, neurons: 14336}
  params:
    data: {source: cvdb}
    train: {method: lora}
