"""Jobs on nodes that share no disk with the machine that submits them."""
