"""The numbers that steer refinement. `benchmarks/ablation.py` measures them.

Most decide only what a run costs. `SEPARATE`, `LEAST_GAIN` and `WEIGHTY` also say what counts as a
mode, and so enter the verdict. Its other limits are beside each check.
"""

# The size of a round. Costs are counted in values: one number of the data at one point.
DRAWS_PER_AXIS = 120
FEWEST_DRAWS = 1600
LEAN_DRAWS, LEAN_DRAWS_PER_AXIS = 200, 30
"""The fewest, where the likelihood is costly and has gradients."""
PRIOR_DRAWS = 100, 2400
"""Added to the first round, to look for modes that no chain found: more where they are cheap."""
FIT_COST = 2e8
"""Of an ordinary proposal. A round that still has to learn may cost as much."""
FLOW_COST = 4e9
POINT_COST = 80_000
"""What a draw is charged besides its likelihood, when a flow is weighed against more draws."""
LEARNING_DRAWS_PER_AXIS, MOST_LEARNING_DRAWS = 2000, 30_000
GROWTH = 0.5
"""Beyond that, a round adds at most this share to the draws so far."""
MARGIN = 1.1
FEWEST_EFFECTIVE = 250
"""That any round aims for, so that it can confirm another's evidence."""
MOST_DRAWS, MOST_NUMBERS = 90_000, 10_000_000

# Gradients
GRADIENTS_PER_AXIS, GRADIENTS = (20, 100), 3000
"""The fewest, where they are costly, and the most, or else this many."""
GRADIENTS_BELOW = 0.2
"""The efficiency under which the next round asks for them."""
GRADIENTS_FROM_AXES = 10
"""The first round asks for them from this dimension on."""

# Fitting to weighted draws
RECENT_ROUNDS = 6
TRAINING_ESS, TRAINING_ESS_PER_AXIS = 300, 15
MIXTURE_POINTS = 10_000
FLOW_RATES = 1.0, 0.5, 0.2
"""Of its spells of training. One that goes on from the last round skips the first."""
CLOSE_ENOUGH = 0.1
"""In nats. A flow could add little to simpler fits that are this close to the posterior."""

# Shares of the defensive mixture
FIRST = {"consensus": 0.4, "wide consensus": 0.2, "pooled shards": 0.35, "prior": 0.05}
FITTED = 0.88
DEFENSIVE = {"heavy tails": 0.09, "pooled shards": 0.02, "prior": 0.01}
LOST = {"pooled shards": 0.3, "wide": 0.3, "prior": 0.4}
CLIMBING_REGIONS, SETTLED_REGIONS = 0.6, 0.08
REACHING = 0.25
"""The share that goes where Markov steps found missing mass."""

# The surrogate
FEWEST_KNOWN = 200
DEPTH = 10.0
"""In nats below the best. Lower points are trained on less, and their values are compressed."""
FAR_OUTSIDE = 2.0
"""The excess over the cuts beyond which a likelihood's values are too noisy to learn from."""
STEPS_PER_POINT, TRAINING_STEPS = 0.5, (2000, 10_000)
CUT_SOFTNESS = 0.04
FLATTENING = 0.85
"""The power of the surrogate that draws follow, which gives them heavier tails."""
EXPLORING_STEPS = 14
"""Between the stops of particles on the surrogate, to which the candidates' source is fitted."""
PARTICLES, STOPS = (2000, 8000), (2, 6)
POINTS_PER_AXIS = 60
"""Of each component of that source."""
SOURCE_TAILS = 16, 1.08
"""Its degrees of freedom, and its widening."""
CANDIDATE_COST = 2500
FEWEST_CANDIDATES, MOST_CANDIDATES = 15, 1_000_000
"""Per draw, and in a round."""

# The merge, and separate regions
POOLED_DRAWS = 8000
LOW_CHAIN = 15
"""In nats below its shard's best, and one more for each axis. A lower chain is not merged."""
SEPARATE, SAME = 4.0, 1.5
"""Distances between chains, regions or shards, in standard deviations of the difference."""
MOST_REGIONS = 32
LEAST_GAIN = 0.5
"""In nats per round. A region that climbs less has settled."""
WEIGHTY = 0.02
"""The share of the mass from which a mode counts."""

# Chains. Pairs are for chains without jumps and with them.
PATIENCE, MOST_TRIES = 0.3, 10
"""Importance sampling gives way once it has spent, and still needs, this share of what chains
would cost; or after so many rounds."""
WARMUP, COSTLY_WARMUP, MOST_LEAPFROGS = (200, 1000), (120, 1000), (256, 32)
NOISY_ACCEPTANCE = 0.6
"""A Monte Carlo likelihood jumps as an edge passes a sample. No step is short enough to avoid that,
so a higher aim would shrink the steps without end."""
FLOW_CHAINS = 32
CANDIDATES = 4
"""For each chain's start, from each source."""
FIRST_STEPS, FEWEST_STEPS = 2.5, 100
"""Of the first round: in all for each effective draw wanted, and for each chain."""
LONGEST_ROUND = 8
"""In first rounds."""
DRAWS_PER_ESS = 3
"""Thinning keeps this many, or up to twice as many."""
DRAWS_AROUND = 64
"""The independent draws of a round, where the parameters are many."""
