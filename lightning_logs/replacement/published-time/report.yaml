arms:
  with replacement k=4:
    seed_everything: 0
    trainer:
      accelerator: auto
      strategy: auto
      devices: '1'
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: null
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time:
        seconds: 10
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 1
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      policy:
        class_path: tourgrad.AttentionModel
        init_args:
          width: 128
          heads: 8
          layers: 3
          feed_forward: 512
          canonical_frame: false
          fixed_start: false
          encoder: null
      cost: tour_length
      optimizer: muon
      learning_rate: 0.0005
      schedule: linear
      entropy_bonus: 0.0
      max_grad_norm: 1.0
      compile_mode: null
      scored_share: 1.0
    data:
      num_cities: 20
      grow_from: null
      batch_size: 32
      steps_per_epoch: 100000
      layout: uniform
      val_size: null
      test_size: null
      train_file: null
      val_file: null
      test_file: null
      predict_file: null
      compute_optima: false
      columns: null
      optima: null
      regions: 0.0
    estimator:
      class_path: tourgrad.LeaveOneOut
      init_args:
        k: 4
    init_weights: published.ckpt
    decode: null
    width: null
    symmetries: null
    rounds: null
    checkpoint_seconds: 300.0
    matmul_precision: highest
  with replacement k=8:
    seed_everything: 0
    trainer:
      accelerator: auto
      strategy: auto
      devices: '1'
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: null
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time:
        seconds: 10
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 1
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      policy:
        class_path: tourgrad.AttentionModel
        init_args:
          width: 128
          heads: 8
          layers: 3
          feed_forward: 512
          canonical_frame: false
          fixed_start: false
          encoder: null
      cost: tour_length
      optimizer: muon
      learning_rate: 0.0005
      schedule: linear
      entropy_bonus: 0.0
      max_grad_norm: 1.0
      compile_mode: null
      scored_share: 1.0
    data:
      num_cities: 20
      grow_from: null
      batch_size: 32
      steps_per_epoch: 100000
      layout: uniform
      val_size: null
      test_size: null
      train_file: null
      val_file: null
      test_file: null
      predict_file: null
      compute_optima: false
      columns: null
      optima: null
      regions: 0.0
    estimator:
      class_path: tourgrad.LeaveOneOut
      init_args:
        k: 8
    init_weights: published.ckpt
    decode: null
    width: null
    symmetries: null
    rounds: null
    checkpoint_seconds: 300.0
    matmul_precision: highest
  without replacement k=4:
    seed_everything: 0
    trainer:
      accelerator: auto
      strategy: auto
      devices: '1'
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: null
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time:
        seconds: 10
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 1
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      policy:
        class_path: tourgrad.AttentionModel
        init_args:
          width: 128
          heads: 8
          layers: 3
          feed_forward: 512
          canonical_frame: false
          fixed_start: false
          encoder: null
      cost: tour_length
      optimizer: muon
      learning_rate: 0.0005
      schedule: linear
      entropy_bonus: 0.0
      max_grad_norm: 1.0
      compile_mode: null
      scored_share: 1.0
    data:
      num_cities: 20
      grow_from: null
      batch_size: 32
      steps_per_epoch: 100000
      layout: uniform
      val_size: null
      test_size: null
      train_file: null
      val_file: null
      test_file: null
      predict_file: null
      compute_optima: false
      columns: null
      optima: null
      regions: 0.0
    estimator:
      class_path: tourgrad.WithoutReplacement
      init_args:
        k: 4
        variant: normalized
    init_weights: published.ckpt
    decode: null
    width: null
    symmetries: null
    rounds: null
    checkpoint_seconds: 300.0
    matmul_precision: highest
  without replacement k=8:
    seed_everything: 0
    trainer:
      accelerator: auto
      strategy: auto
      devices: '1'
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: null
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time:
        seconds: 10
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 1
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      policy:
        class_path: tourgrad.AttentionModel
        init_args:
          width: 128
          heads: 8
          layers: 3
          feed_forward: 512
          canonical_frame: false
          fixed_start: false
          encoder: null
      cost: tour_length
      optimizer: muon
      learning_rate: 0.0005
      schedule: linear
      entropy_bonus: 0.0
      max_grad_norm: 1.0
      compile_mode: null
      scored_share: 1.0
    data:
      num_cities: 20
      grow_from: null
      batch_size: 32
      steps_per_epoch: 100000
      layout: uniform
      val_size: null
      test_size: null
      train_file: null
      val_file: null
      test_file: null
      predict_file: null
      compute_optima: false
      columns: null
      optima: null
      regions: 0.0
    estimator:
      class_path: tourgrad.WithoutReplacement
      init_args:
        k: 8
        variant: normalized
    init_weights: published.ckpt
    decode: null
    width: null
    symmetries: null
    rounds: null
    checkpoint_seconds: 300.0
    matmul_precision: highest
seeds:
- 0
- 1
- 2
- 3
- 4
- 5
- 6
- 7
- 8
- 9
target_gap: null
began_in_format_1: false
