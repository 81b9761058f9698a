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
  max_variance: 2  # these files are thinned, so the usual cut at 1 would remove most of the posterior
