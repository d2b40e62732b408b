"""The ways to a cluster: this machine, asyncssh, or the system's ssh. Each starts the same agent."""
