# Power Law + Peak on the 69 binary black holes of GWTC-3. docs/gw.md says where the data are.
output: ../results/gwtc3
shards: 4
gw:
  events: $SHARDWISE_DATA/gw/gwtc3_69bbh_1000samples.nc
  injections: $SHARDWISE_DATA/gw/o1o2o3_found_injections.h5
  mass: power_law_peak
  spin: default
  redshift: power_law
  z_max: 2.3
  # These injections are nearly the whole released set, and alone give a median variance of 0.96 on
  # the published posterior. So the usual cut at 1 would remove over half of it, even with 5,000
  # samples of each event in place of these 1,000.
  max_variance: 2
