# A simulated catalogue. The report marks the true population, which is known.
output: ../results/example
shards: 2
gw:
  simulate: {events: 40, samples: 1000, injections: 30000}
