_target_: mrfjax.icpc.MLP
hidden: [128, 64]
max_steps: 6000
learning_rate: 0.004
