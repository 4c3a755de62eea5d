"""The doctor: rules that say why tasks wait. `job` reads and stores; everything else only computes."""
