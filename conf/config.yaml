defaults:
  - schema
  - _self_
  - experiment: ce_synthetic

# Decides all randomness.
seed: 0
# The runs of a stochastic method on each case.
repeats: 5
# Solve each case once more, a step at a time, for history.csv.
history: true
# Holds a folder for each data set, unless data.folder names another.
data_dir: data
# Spread each solve or prediction over all devices.
mesh: false
# Join the processes of a cluster job first, so that the mesh spans their devices.
distributed: false
# Where those processes find each other: slurm, ompi, or another of JAX's methods. With null, JAX tries them all.
cluster: null

hydra:
  job:
    name: mrfjax-experiment
  run:
    dir: outputs/${hydra.runtime.choices.experiment}/${now:%Y-%m-%d_%H-%M-%S-%f}
  # The same command leads to the same folders, which is how a sweep resumes.
  sweep:
    dir: multirun/${sweep_fingerprint:${hydra.overrides.task}}
    subdir: ${hydra.runtime.choices.experiment}-${job_fingerprint:}
  job_logging:
    formatters:
      simple:
        format: "%(asctime)s %(message)s"
        datefmt: "%H:%M:%S"
    loggers:
      jax:
        level: WARNING
      fontTools:
        level: WARNING
  help:
    template: |
      Usage: mrfjax-experiment experiment=NAME [KEY=VALUE...] [--multirun]

      Runs a study, and writes results.csv, history.csv, tables and a figure. Add --cfg job to see its
      settings, and use --hydra-help for Hydra's flags. mrfjax-merge combines the jobs of a sweep.

      $APP_CONFIG_GROUPS
