"""Several hosts on one machine, for scripts/multihost and scripts/check-deploy."""
