_target_: mrfjax.icpc.SVM
cost: 10.0
width: 1.5
landmarks: 400
