"""The ways to a cluster: this machine, asyncssh, or the system's ssh. Each ends in the same helper."""

import warnings

# Importing asyncssh warns of a key type that we never use, five times in each log.
warnings.filterwarnings("ignore", "DSA is deprecated", module=r"asyncssh\.")
