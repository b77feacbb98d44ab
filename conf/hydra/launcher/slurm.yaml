# A Slurm array with a task for each job of the sweep. It needs the submitit extra.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
# Set these for your cluster, as in hydra.launcher.partition=gpu.
partition: null
account: null
gpus_per_node: null
