_target_: mrfjax.icpc.Fisher
